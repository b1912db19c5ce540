"""The order in which a plan's rows are written: changes, adds, deletes, and again what had to wait for other rows."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from threading import Lock
from typing import Protocol

import numpy as np
import pyarrow as pa

from ....concurrency.threads import each_on_threads, in_order
from ....connectors.protocols import Outcome, Outcomes, acknowledged, with_outcome
from ....delta.arrays import Mask, keep_where, pc, put, slices
from ....delta.plan import Operation, Plan
from ....delta.rows import FIELDS_DIFFER
from ....delta.shape import Shape
from ..extract.own_lookups import in_circles, waits

_WORTH_SORTING = 5_000  # rows
_NEVER_CAME = "the row that its lookup refers to was not loaded, or is there more than once"


class BatchSink(Protocol):
    """Where a WriteOrder sends its batches."""

    def write(
        self, operation: Operation, rows: pa.Table, blocked_for: list[str] | None = None
    ) -> tuple[pa.Table, Outcomes]:
        """Writes a batch. With `blocked_for`, its rows were blocked for these reasons, and may wait for each other."""
        ...

    def record(self, operation: Operation, rows: pa.Table, outcomes: Outcomes) -> None:
        """Takes in what has finally become of some rows."""
        ...

    def looked_up_again(self, tables: list[pa.Table]) -> list[pa.Table]:
        """The rows, with what their lookups find now in the step's own table."""
        ...


@dataclass(frozen=True)
class Batching:
    """How a target takes its rows."""

    size: int
    threads: int
    in_key_order: bool
    together: Sequence[Operation]  # for which its writer can write rows that wait for each other


@dataclass(frozen=True)
class _Blocked:
    """Rows that the target refused because of other rows, which may yet change."""

    operation: Operation
    rows: pa.Table
    reasons: list[str]


class WriteOrder:
    """Cuts one plan into batches, and sends each when the rows that it needs are there."""

    def __init__(self, sink: BatchSink, shape: Shape, batching: Batching) -> None:
        self._sink = sink
        self._shape = shape
        self._batching = batching
        self._blocked: list[_Blocked] = []
        self._waiting: list[tuple[Operation, pa.Table]] = []  # rows whose lookup finds a row of this very run
        self._acknowledged = 0
        self._lock = Lock()

    def send(self, plan: Plan) -> None:
        self._send_all(Operation.CHANGE, self._batches(plan, Operation.CHANGE))
        self._send_all(Operation.ADD, self._batches(plan, Operation.ADD))
        self._send_waiting()
        self._send_all(Operation.DELETE, self._batches(plan, Operation.DELETE))
        self._send_blocked()

    def _batches(self, plan: Plan, operation: Operation) -> Iterator[pa.Table]:
        key = self._shape.key
        for rows in plan.rows(operation):
            if operation != Operation.DELETE:
                rows = self._without_waiting(operation, rows)
            if not (key and self._batching.in_key_order and len(rows) >= _WORTH_SORTING):
                yield from slices(rows, self._batching.size)
                continue
            # An index grows far quicker in key order. Each batch is gathered while the last is written.
            rows = rows.combine_chunks()
            order = pc.sort_indices(rows.select(key), [(name, "ascending") for name in key])
            size = len(next(slices(rows, self._batching.size)))
            yield from in_order(rows.take, (order[start : start + size] for start in range(0, len(rows), size)), 1)

    def _send_all(self, operation: Operation, batches: Iterable[pa.Table]) -> None:
        each_on_threads(partial(self._send, operation), batches, self._batching.threads)

    def _send(self, operation: Operation, rows: pa.Table, blocked_for: list[str] | None = None) -> None:
        """Writes and records a batch. Its blocked rows are kept for another try."""
        rows, outcomes = self._sink.write(operation, rows, blocked_for)
        is_blocked = with_outcome(outcomes, len(rows), Outcome.BLOCKED)
        with self._lock:
            self._acknowledged += len(rows) - len(outcomes)
            if is_blocked.any():
                reasons = [outcomes[row][1] for row in np.flatnonzero(is_blocked).tolist()]
                self._blocked.append(_Blocked(operation, keep_where(rows, is_blocked), reasons))
                rows, outcomes = _select(rows, outcomes, ~is_blocked)
            self._sink.record(operation, rows, outcomes)

    def _send_blocked(self) -> None:
        """Tries the blocked rows again. A unique value may have been freed since, or a referenced row written."""
        self._retry_blocked(0)
        for operation in self._batching.together:
            batches = [blocked for blocked in self._blocked if blocked.operation == operation]
            if not batches:
                continue
            # Rows that wait for each other go together, whichever batches they came in.
            self._blocked = [blocked for blocked in self._blocked if blocked.operation != operation]
            acknowledged_before = self._acknowledged
            rows = pa.concat_tables([blocked.rows for blocked in batches], promote_options="default")
            self._send(operation, rows, [reason for blocked in batches for reason in blocked.reasons])
            self._retry_blocked(acknowledged_before)
        for blocked in self._blocked:
            outcomes = {row: (Outcome.REJECTED, reason) for row, reason in enumerate(blocked.reasons)}
            self._sink.record(blocked.operation, blocked.rows, outcomes)

    def _retry_blocked(self, acknowledged_before: int) -> None:
        """Sends the blocked rows again for as long as each round gets more rows acknowledged."""
        while self._blocked and self._acknowledged > acknowledged_before:
            acknowledged_before = self._acknowledged
            batches = self._blocked
            self._blocked = []
            for blocked in batches:
                # Backwards, so that a chain of rows that each wait for the next does not take a round for each.
                self._send(blocked.operation, blocked.rows.take(np.arange(len(blocked.rows))[::-1]))

    def _without_waiting(self, operation: Operation, rows: pa.Table) -> pa.Table:
        """The rows that can be written now. The others are kept until what they look up is there."""
        is_waiting = waits(rows, self._shape)
        if not is_waiting.any():
            return rows
        self._waiting.append((operation, keep_where(rows, is_waiting)))
        return keep_where(rows, ~is_waiting)

    def _send_waiting(self) -> None:
        """Sends the rows that look up rows of this run: parents first, and last those that wait for each other."""
        self._send_generations()
        adds = [rows for operation, rows in self._waiting if operation == Operation.ADD]
        if adds and self._shape.key:  # by which the rows are found again
            rows = pa.concat_tables(adds, promote_options="default")
            is_circular = in_circles(rows, self._shape)
            if is_circular.any():
                self._waiting = [batch for batch in self._waiting if batch[0] != Operation.ADD]
                self._waiting.append((Operation.ADD, keep_where(rows, ~is_circular)))
                self._send_circle(keep_where(rows, is_circular))
                self._send_generations()
        for operation, rows in self._waiting:
            self._sink.record(operation, rows, dict.fromkeys(range(len(rows)), (Outcome.REJECTED, _NEVER_CAME)))

    def _send_generations(self) -> None:
        has_sent = True
        while self._waiting and has_sent:
            operations = [operation for operation, _ in self._waiting]
            tables = self._sink.looked_up_again([rows for _, rows in self._waiting])
            self._waiting = []
            has_sent = False
            for operation, rows in zip(operations, tables, strict=True):
                ready = self._without_waiting(operation, rows)
                self._send_all(operation, slices(ready, self._batching.size))
                has_sent |= len(ready) > 0

    def _send_circle(self, rows: pa.Table) -> None:
        """Adds the rows without what they wait for, and then fills it in."""
        _, outcomes = self._sink.write(Operation.ADD, rows)
        is_added = acknowledged(outcomes, len(rows))
        self._sink.record(Operation.ADD, *_select(rows, outcomes, ~is_added))
        (rows,) = self._sink.looked_up_again([keep_where(rows, is_added)])
        _, refusals = self._sink.write(Operation.CHANGE, put(rows, FIELDS_DIFFER, np.ones(len(rows), bool)))
        still_waiting = np.flatnonzero(waits(rows, self._shape)).tolist()
        unfilled: Outcomes = dict.fromkeys(still_waiting, (Outcome.UNKNOWN, _NEVER_CAME))
        for row, (_, reason) in refusals.items():
            unfilled[row] = (Outcome.UNKNOWN, reason)
        self._sink.record(Operation.ADD, rows, unfilled)


def _select(rows: pa.Table, outcomes: Outcomes, wanted: Mask) -> tuple[pa.Table, Outcomes]:
    """Some rows of a batch, and their outcomes under their new positions."""
    positions = np.cumsum(wanted) - 1
    return keep_where(rows, wanted), {int(positions[row]): outcome for row, outcome in outcomes.items() if wanted[row]}

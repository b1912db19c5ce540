"""`plan`: each step's Plan, and a sample of it to show."""

from collections import Counter
from collections.abc import Iterable, Iterator
from contextlib import closing
from dataclasses import dataclass, field, replace
from typing import Any

import pyarrow as pa

from ..definitions.results import Note, RunResult, StepResult
from ..definitions.secrets import redact
from ..delta.arrays import whole
from ..delta.nesting import flatten
from ..delta.plan import Operation, Plan
from ..delta.rejects import key_text
from ..delta.rows import BEFORE, VERDICT, Verdict
from ..delta.shape import Shape
from ..delta.text import as_text, joined
from .job import Request
from .portions import Portion
from .resolving import ResolvedStep
from .sequence import Sequencer
from .settling import deactivating
from .step import StepWork


@dataclass(frozen=True)
class Difference:
    operation: str  # added, changed, deleted or held
    key: str | None
    before: dict[str, str | None] = field(default_factory=dict)
    after: dict[str, str | None] = field(default_factory=dict)


@dataclass(frozen=True)
class Sample:
    differences: list[Difference] = field(default_factory=list)
    rejects: list[dict[str, Any]] = field(default_factory=list)


def preview(request: Request, limit: int) -> tuple[RunResult, dict[str, Sample]]:
    """At most `limit` rows of each kind are sampled from each step."""
    context, samples = request.context(), {}
    sequencer, unwritten = Sequencer(context, request.steps), {}

    def plan(step: ResolvedStep, portion: Portion, _: object) -> StepResult | None:
        with closing(StepWork(step, context, portion).plan(sequencer.counts, writing=False)) as work:
            result = work.result()
            _add_to(samples.setdefault(step.name, Sample()), work, limit)
        if result is None or work.opened is None:
            return result
        identity = work.opened.target.identity
        earlier = {unwritten[table] for table in (*work.opened.looked_up, identity) if table in unwritten}
        notes = (Note("info", f"Planned without what step '{name}' would write first.") for name in sorted(earlier))
        if result.counts.added or result.counts.changed or result.counts.deleted:
            unwritten[identity] = step.name
        return replace(result, notes=(*result.notes, *notes))

    for batch, step in sequencer.turns(run_id=None):
        sequencer.take(batch, step, plan)
    status, error = sequencer.status()
    return RunResult(None, request.job.name, status, steps=sequencer.results, error=error, command="plan"), samples


def _add_to(sample: Sample, work: StepWork, limit: int) -> None:
    sample.rejects.extend(
        entry for rows in _first(work.rejects(), limit - len(sample.rejects)) for entry in rows.to_pylist()
    )
    if not work.planned or not work.opened or work.error:
        return
    shown = Counter(difference.operation for difference in sample.differences)
    for one in _differences(work.planned.plan, work.opened.shape, limit):
        shown[one.operation] += 1
        if work.step.is_sensitive:
            one = replace(one, before=dict.fromkeys(one.before, "***"), after=dict.fromkeys(one.after, "***"))
        if shown[one.operation] <= limit:
            sample.differences.append(one)


def _first(tables: Iterable[pa.Table], limit: int) -> Iterator[pa.Table]:
    for rows in tables:
        if limit <= 0:
            return
        yield rows.slice(0, limit)
        limit -= len(rows)


def _differences(plan: Plan, shape: Shape, limit: int) -> Iterator[Difference]:
    def keys(rows: pa.Table) -> list[str | None]:
        return [key and redact(key) for key in key_text(rows, shape.key).to_pylist()]

    for rows in _first(plan.adds, limit):
        for key, after in zip(keys(rows), _texts(rows, shape), strict=True):
            yield Difference(
                Operation.ADD.value, key, after={n: value for n, value in after.items() if value is not None}
            )
    for rows in _first(plan.changes, limit):
        before = pa.Table.from_struct_array(whole(rows[BEFORE]))
        for key, old, new in zip(keys(rows), _texts(before, shape), _texts(rows, shape), strict=True):
            yield _difference(Operation.CHANGE, key, old, new)
    for rows in _first(plan.deletes, limit):
        for key, old, new in zip(
            keys(rows), _texts(rows, shape), _texts(deactivating(rows, shape), shape), strict=True
        ):
            yield (
                _difference(Operation.DELETE, key, old, new) if shape.deactivation else Difference("deleted", key, old)
            )
    for rows in _first(plan.held, limit):
        for key, verdict, new in zip(keys(rows), rows[VERDICT].to_pylist(), _texts(rows, shape), strict=True):
            yield Difference("held", key, after={} if verdict == Verdict.DELETE else new)


def _difference(operation: Operation, key: str | None, old: dict[str, Any], new: dict[str, Any]) -> Difference:
    names = [name for name in new if old[name] != new[name]]
    return Difference(operation.value, key, {name: old[name] for name in names}, {name: new[name] for name in names})


def _texts(rows: pa.Table, shape: Shape) -> list[dict[str, str | None]]:
    columns = {name: as_text(rows[name]).to_pylist() for name in shape.value_names}
    for name, child in shape.children.items():
        label = child.name + "".join(f"[{value}]" for value in child.fixed.values())
        flat, parents = flatten(rows[name])
        texts = joined([flat[field] for field in child.shape.slots], " ").to_pylist()
        columns[label] = [
            "; ".join(sorted(text for text, parent in zip(texts, parents, strict=True) if parent == row)) or None
            for row in range(len(rows))
        ]
    return [
        {name: (text := values[row]) and redact(text) for name, values in columns.items()} for row in range(len(rows))
    ]

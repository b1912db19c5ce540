"""Rows of a plan as a person reads them: field by field, before and after."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field, replace
from typing import Any

import pyarrow as pa

from ..definitions.secrets import redact
from .arrays import Values, numbers, put, whole
from .nesting import filter_lists, flatten
from .plan import Operation
from .rejects import key_text
from .rows import BEFORE, VERDICT, Verdict
from .shape import Shape
from .text import as_text, joined

HELD = "held"


@dataclass(frozen=True)
class Difference:
    operation: str  # added, changed, deleted or held
    key: str | None
    before: dict[str, str | None] = field(default_factory=dict)
    after: dict[str, str | None] = field(default_factory=dict)

    @property
    def kind(self) -> str:
        if self.operation != HELD:
            return self.operation
        if self.after:
            return "held change"
        return "held removal" if self.before else "held delete"

    def hidden(self) -> "Difference":
        return replace(self, before=dict.fromkeys(self.before, "***"), after=dict.fromkeys(self.after, "***"))


def first_rows(tables: Iterable[pa.Table], limit: int) -> Iterator[pa.Table]:
    for rows in tables:
        if limit <= 0:
            return
        yield rows.slice(0, limit)
        limit -= len(rows)


def differences(operation: str, rows: pa.Table, shape: Shape) -> Iterator[Difference]:
    """`operation` is an Operation, or HELD."""
    keys = [key and redact(key) for key in key_text(rows, shape.key).to_pylist()]
    texts = row_texts(rows, shape)
    if operation == HELD:
        for key, verdict, new in zip(keys, rows[VERDICT].to_pylist(), texts, strict=True):
            yield _held(key, verdict, new)
    elif operation == Operation.ADD:
        yield from (Difference("added", key, after=new) for key, new in zip(keys, texts, strict=True))
    elif operation == Operation.CHANGE:
        before = row_texts(pa.Table.from_struct_array(whole(rows[BEFORE])), shape)
        yield from (_difference(Operation.CHANGE, *row) for row in zip(keys, before, texts, strict=True))
    elif shape.deactivation:
        after = row_texts(deactivating(rows, shape), shape)
        yield from (_difference(Operation.DELETE, *row) for row in zip(keys, texts, after, strict=True))
    else:
        yield from (Difference("deleted", key, old) for key, old in zip(keys, texts, strict=True))


def deactivating(rows: pa.Table, shape: Shape) -> pa.Table:
    """Rows that are to be deleted, with the values of `set` if the step has it."""
    marks = {**shape.deactivation.constants, **shape.deactivation.stamps} if shape.deactivation else {}
    for name, value in marks.items():
        rows = put(rows, name, pa.repeat(value, len(rows)))
    return rows


def _held(key: str | None, verdict: Verdict, values: dict[str, str | None]) -> Difference:
    """A held change has only `after`, held children only `before`, and a held delete neither."""
    if verdict == Verdict.DELIVER:
        return Difference(HELD, key, after=values)
    return Difference(HELD, key, before={name: text for name, text in values.items() if text is not None})


def _difference(operation: Operation, key: str | None, old: dict[str, Any], new: dict[str, Any]) -> Difference:
    names = [name for name in new if old[name] != new[name]]
    return Difference(operation.value, key, {name: old[name] for name in names}, {name: new[name] for name in names})


def row_texts(rows: pa.Table, shape: Shape) -> list[dict[str, str | None]]:
    columns = {name: as_text(rows[name]).to_pylist() for name in shape.value_names}
    for name, child in shape.children.items():
        columns[child.label] = children_texts(rows[name])
    return [
        {name: (text := values[row]) and redact(text) for name, values in columns.items()} for row in range(len(rows))
    ]


def children_texts(lists: Values) -> list[str | None]:
    """Each row's children in one line."""
    flat, parents = flatten(lists)
    if VERDICT in flat.schema.names:
        staying = numbers(flat[VERDICT]) != Verdict.DELETE
        flat, parents = flatten(filter_lists(lists, staying))
    texts = joined([flat[name] for name in flat.schema.names if not name.startswith("syncline:")], " ").to_pylist()
    return [
        "; ".join(sorted(text for text, parent in zip(texts, parents, strict=True) if parent == row)) or None
        for row in range(len(lists))
    ]

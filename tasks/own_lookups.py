"""Lookups into a step's own table, whose rows may be written only in this very run."""

from collections.abc import Iterable, Iterator
from dataclasses import replace

import numpy as np
import pyarrow as pa

from ..connectors.protocols import ReadingWriter
from ..delta.arrays import Mask, choose, keep_where, mask, numbers, present, put, stack, take
from ..delta.lookups import Lookup, groups_of
from ..delta.mapping import Mapper
from ..delta.nesting import Groups
from ..delta.rows import VERDICT, Verdict, awaited, kept
from ..delta.shape import Shape
from ..delta.values import convert
from .feed import Flaws


def awaiting_fields(shape: Shape) -> list[str]:
    return [name for name, slot in shape.slots.items() if slot.awaits]


def seeing_own_rows(mapper: Mapper, source: Iterable[tuple[pa.Table, Flaws]]) -> Mapper:
    """Maps the source once without those lookups, to learn which rows it is about to bring."""
    shape, names = mapper.shape, awaiting_fields(mapper.shape)
    plain = replace(mapper, fields=[rule for rule in mapper.fields if rule.name not in names])
    matched = {column.name for name in names for column in shape.slots[name].awaits.matched}  # pyright: ignore[reportOptionalMemberAccess]
    schema = pa.schema([field for field in shape.fields if field.name in matched])
    mapped = (plain.map(rows, flaws).rows for rows, flaws in source)
    coming = stack([keep_where(rows, numbers(rows[VERDICT]) == Verdict.DELIVER) for rows in mapped], schema)
    rules = []
    for rule in mapper.fields:
        if isinstance(rule.origin, Lookup) and rule.origin.own:
            rule = replace(rule, origin=replace(rule.origin, coming=_groups(coming, shape, rule.name)))
        rules.append(rule)
    return replace(mapper, fields=rules)


def waits(rows: pa.Table, shape: Shape) -> Mask:
    return np.any([np.zeros(len(rows), bool), *(_waits_for(rows, name) for name in awaiting_fields(shape))], axis=0)


def resolved(tables: list[pa.Table], shape: Shape, writer: ReadingWriter) -> Iterator[pa.Table]:
    """The rows, with each awaited value that the table has by now."""
    found = {
        name: groups_of(writer.select(own.columns, own.where), own)
        for name, slot in shape.slots.items()
        if (own := slot.awaits)
    }
    for rows in tables:
        for name, groups in found.items():
            wanted = rows[awaited(name)].combine_chunks()
            first, matches = groups.first(wanted.flatten())
            ready = _waits_for(rows, name) & (matches == 1)
            values = convert(take(groups.rows[0], first), shape.slots[name].column.type).values
            rows = put(put(rows, name, choose(ready, values, rows[name])), awaited(name), choose(ready, None, wanted))
        yield rows


def in_circles(rows: pa.Table, shape: Shape) -> Mask:
    """The rows that wait only for each other, as a head who reports to herself does."""
    left = np.ones(len(rows), bool)
    while True:
        still = left.copy()
        for name in awaiting_fields(shape):
            groups = _groups(keep_where(rows, left), shape, name)
            found = groups and groups.first(rows[awaited(name)].combine_chunks().flatten())[1] == 1
            still &= ~_waits_for(rows, name) | (False if found is None else found)
        if (still == left).all():
            return left
        left = still


def _waits_for(rows: pa.Table, name: str) -> Mask:
    waiting = present(rows[awaited(name)])
    return waiting & ~mask(rows[kept(name)]) if kept(name) in rows.schema.names else waiting


def _groups(rows: pa.Table, shape: Shape, name: str) -> Groups | None:
    own = shape.slots[name].awaits
    if own is None or not all(column.name in rows.schema.names for column in own.matched):
        return None
    return Groups(rows.select([own.matched[0].name]), [rows[column.name] for column in own.matched], list(own.matched))

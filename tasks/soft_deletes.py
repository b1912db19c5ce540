"""Ties `delete: {set, restore}` to the target's columns."""

from dataclasses import replace
from datetime import UTC, datetime

from ..definitions.document import Place
from ..definitions.job import Delete
from ..delta.shape import Column, Deactivation, Shape, Slot
from .binding import Side, constant


def with_deactivation(shape: Shape, delete: Delete, side: Side, place: Place) -> Shape:
    if side.columns is None:
        raise (place / "set").error("'create' cannot tell the types of these columns. Create the table first.")
    slots = dict(shape.slots)

    def typed(values: dict[str, str | None], place: Place) -> dict[str, tuple[Column, str | None]]:
        found = {}
        for written, text in values.items():
            name = side.column_name(written, place / written)
            if name in shape.key:
                raise (place / written).error(f"'{name}' is part of the key, and cannot be set.")
            column = (side.columns or {})[name]
            slots.setdefault(name, Slot(column, may_be_kept=True))
            found[name] = column, text
        return found

    marks, restore = typed(delete.set, place / "set"), typed(delete.restore, place / "restore")
    if not restore:
        restore = {
            name: (c, _opposite(c, text, place / "set")) for name, (c, text) in marks.items() if name not in shape.slots
        }

    def values(entries: dict[str, tuple[Column, str | None]], key: str, stamps: bool | None = None) -> dict:
        return {
            name: constant(_now(column) if _is_now(column, text) else text, column, place / key / name)
            for name, (column, text) in entries.items()
            if stamps in (None, _is_now(column, text))
        }

    rule = Deactivation(values(marks, "set", False), values(marks, "set", True), values(restore, "restore"))
    return replace(shape, slots=slots, deactivation=rule)


def _is_now(column: Column, text: str | None) -> bool:
    return text == "now" and column.type.has_date


def _now(column: Column) -> str:
    moment = datetime.now(UTC if column.type.zoned else None).replace(microsecond=0)
    return (moment.date() if column.type.kind == "date" else moment).isoformat()


def _opposite(column: Column, text: str | None, place: Place) -> str | None:
    if _is_now(column, text):
        return None
    if column.type.kind == "boolean" and text is not None:
        return str(not constant(text, column, place).as_py())
    raise place.error(f"what '{column.name}' becomes when a row returns cannot be told. Say it with 'restore'.")

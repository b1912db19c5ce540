"""How a record's fields nest: dots in a name, `@` for an XML attribute, and children that repeat."""

import re
from collections.abc import Collection, Mapping
from dataclasses import dataclass, field
from typing import TYPE_CHECKING

from ....definitions.column_types import ColumnType

if TYPE_CHECKING:
    from ....delta.shape import Shape

_NAME_START = "A-Za-z_\xc0-\xd6\xd8-\xf6\xf8-\u02ff\u0370-\u037d\u037f-\u1fff\u3001-\ud7ff"
XML_NAME = f"[{_NAME_START}][{_NAME_START}0-9.\xb7\u0300-\u036f-]*"
FLAT_FORMATS = ("csv", "excel")


class BadName(ValueError):
    """A field's name has no place in the record. The message says what to do."""

    def __init__(self, name: str, problem: str) -> None:
        super().__init__(f"'{name}' {problem}")
        self.name = name


@dataclass
class Outline:
    """A record, or a part of one."""

    column: str | None = None  # that holds its own value, or its children
    type: ColumnType | None = None  # of its own value
    each: "Outline | None" = None  # of its children
    members: dict[str, "Outline"] = field(default_factory=dict)


def outline_of(
    shape: "Shape", format: str, first: Mapping[str, ColumnType] | None = None, prefixes: Collection[str] = ()
) -> Outline:
    """For the rows that `outgoing` gives, with the `first` columns before them."""
    from ....delta.rows import POSITION

    own = [*(first or {}).items(), *((name, slot.column.type) for name, slot in shape.slots.items())]
    parts = [Outline(name, type) for name, type in own if name != POSITION]
    parts += [
        Outline(child.name, each=outline_of(child.shape, format, None, prefixes)) for child in shape.children.values()
    ]
    return arranged(parts, format, prefixes)


def arranged(parts: list[Outline], format: str, prefixes: Collection[str] = ()) -> Outline:
    """Puts each part where its column's name says."""
    record = Outline()
    for part in parts:
        name = part.column or ""
        path = [record]
        steps = steps_of(name, format, prefixes)
        if part.each and (not steps or (format == "xml" and steps[-1][0] == "@")):
            raise BadName(name, "cannot repeat. Give the children a name of their own.")
        for step in steps:
            path.append(path[-1].members.setdefault(step, Outline()))
        place = path[-1]
        if place.column:
            raise BadName(name, f"would stand in the same place as '{place.column}'. Rename one of them.")
        place.column = name
        place.type = part.type
        place.each = part.each
        for one in (one for one in path if one.column):
            inner = [step for step in one.members if one.each or format != "xml" or step[0] != "@"]
            if inner:
                raise BadName(name, f"makes '{one.column}' hold both a value and '{inner[0]}'. Rename one of them.")
    return record


def steps_of(name: str, format: str, prefixes: Collection[str] = ()) -> list[str]:
    """The name `.` is the record itself. A dot that joins nothing, as in `Item No.`, is part of a name."""
    if format in FLAT_FORMATS:
        return [name]
    if name == ".":
        return []
    steps = re.split("[./]" if format == "xml" else r"\.", name)
    steps = steps if all(step and step == step.strip() for step in steps) else [name]
    if format == "xml" and not re.fullmatch(f"({xml_name(prefixes)}/)*@?{xml_name(prefixes)}", "/".join(steps)):
        if ":" in name:
            raise BadName(name, "has a prefix that is not declared. Declare it, or rename the field under 'fields'.")
        raise BadName(name, "is no name for an XML element or @attribute. Give the field another under 'fields'.")
    return steps


def xml_name(prefixes: Collection[str]) -> str:
    """As a regular expression."""
    return f"(({'|'.join(map(re.escape, ['xml', *prefixes]))}):)?{XML_NAME}"

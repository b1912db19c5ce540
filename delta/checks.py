"""A field's `check`: tests on its typed values."""

from collections.abc import Callable, Iterator

import pyarrow as pa

from ..definitions.column_types import TEXT, ColumnType
from ..definitions.fields import Check
from .arrays import mask, pc
from .cells import Test, reason_where
from .spelling import Unfit, arrow_type
from .text import as_text
from .values import convert_one


def tests_of(check: Check, type: ColumnType) -> Iterator[Test]:
    """Raises Unfit where a check makes no sense for the type."""
    for name, bound, beyond in (("min", check.min, pc.less), ("max", check.max, pc.greater)):
        if bound is not None:
            yield _failing(
                _beyond(beyond, bound, type),
                f"{'below' if name == 'min' else 'above'} the `check` {name} of {bound}",
            )
    if check.pattern is not None:
        pattern = f"^(?:{check.pattern})$"
        try:
            pc.match_substring_regex(pa.array([""], pa.string()), pattern)
        except pa.ArrowInvalid as error:
            raise Unfit(f"the pattern is not valid: {error}") from None
        yield _failing(
            lambda values: pc.invert(pc.match_substring_regex(as_text(values), pattern)),
            f"does not match the `check` pattern {check.pattern}",
        )
    if check.one_of is not None:
        allowed = pa.array([convert_one(text, type).as_py() for text in check.one_of], arrow_type(type))
        yield _failing(
            lambda values: pc.and_(values.is_valid(), pc.invert(pc.is_in(values, allowed))),
            f"not in the `check` one_of: {', '.join(check.one_of)}",
        )
    if check.max_change is not None and not type.is_number:
        raise Unfit("`max_change` needs a column of numbers")


def _failing(fails: Callable[[pa.Array], pa.Array], reason: str) -> Test:
    return lambda values: reason_where(mask(fails(values)), reason)


def _beyond(beyond: Callable[..., pa.Array], bound: str, type: ColumnType) -> Callable[[pa.Array], pa.Array]:
    if type.kind in ("integer", "decimal"):
        # The bound may be finer than the column, and a column of any number is held as text.
        wide = pa.decimal256(76, 38)
        limit = pa.array([convert_one(bound, ColumnType("decimal")).as_py()], pa.string()).cast(wide)[0]
        return lambda values: beyond(values.cast(wide, safe=False), limit)
    if type.kind == TEXT.kind:
        raise Unfit("`min` and `max` would compare text; declare the field's `type`, or use `pattern`")
    limit = convert_one(bound, type)
    return lambda values: beyond(values, limit)

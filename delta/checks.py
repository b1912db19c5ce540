"""A field's `check`: tests on its typed values."""

from collections.abc import Callable, Iterator
from decimal import Decimal
from functools import partial

import pyarrow as pa

from ..definitions.column_types import TEXT, ColumnType
from ..definitions.fields import Check
from .arrays import mask, pc
from .cells import Test, reason_where
from .spelling import Unfit, arrow_type
from .text import as_text
from .values import convert, convert_one


def tests_of(check: Check, column: ColumnType, declared: ColumnType | None) -> Iterator[Test]:
    """Raises Unfit where a check makes no sense for the type. A column of text is judged as its `declared` type."""
    if check.max_change is not None and not column.is_number:
        raise Unfit("`max_change` needs a column of numbers")
    if declared is None or column.kind != TEXT.kind:
        yield from _tests(check, column)
        return
    for test in _tests(check, declared):
        yield lambda values, test=test: test(convert(values, declared).values)


def _tests(check: Check, type: ColumnType) -> Iterator[Test]:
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
        allowed = pa.concat_arrays(
            [pa.nulls(0, arrow_type(type)), *(pa.repeat(convert_one(text, type), 1) for text in check.one_of)]
        )
        yield _failing(
            lambda values: pc.and_(values.is_valid(), pc.invert(pc.is_in(values, allowed))),
            f"not in the `check` one_of: {', '.join(check.one_of)}",
        )


def _failing(fails: Callable[[pa.Array], pa.Array], reason: str) -> Test:
    return lambda values: reason_where(mask(fails(values)), reason)


def _beyond(beyond: Callable[..., pa.Array], bound: str, type: ColumnType) -> Callable[[pa.Array], pa.Array]:
    if type.kind in ("integer", "decimal"):
        # The bound may be finer than the column.
        return partial(_number_beyond, beyond, Decimal(convert_one(bound, ColumnType("decimal")).as_py()))
    if type.kind == TEXT.kind:
        raise Unfit("`min` and `max` would compare text; declare the field's `type`, or use `pattern`")
    limit = convert_one(bound, type)
    if type.kind == "float":
        return lambda values: pc.or_(pc.is_nan(values), beyond(values, limit))
    return lambda values: beyond(values, limit)


def _number_beyond(beyond: Callable[..., pa.Array], limit: Decimal, values: pa.Array) -> pa.Array:
    """No Arrow type holds every number. Floats decide, but for the few distinct values that round to the limit."""
    text = as_text(values)
    rough = text.cast(pa.float64())
    close = pc.unique(text.filter(pc.equal(rough, float(limit))))
    sides = pa.array([int(Decimal(one).compare(limit)) for one in close.to_pylist()], pa.int8())
    is_beyond = pc.or_(beyond(rough, float(limit)), pc.is_in(text, close.filter(beyond(sides, 0))))
    return pc.or_(pc.is_nan(rough), is_beyond)

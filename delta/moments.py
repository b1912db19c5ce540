"""Reads dates and times from text. A time gains or loses a zone only through `timezone`."""

import re
from datetime import UTC, date, datetime, time, timedelta
from zoneinfo import ZoneInfo

import pyarrow as pa

from ..definitions.column_types import ColumnType
from .arrays import pc
from .spelling import Spelling, Unfit, arrow_type, only, where

# Days that exist in every year; 29 February is left to the slower reader.
_DAY = r"[1-9][0-9]{3}-((0[1-9]|1[0-2])-(0[1-9]|1[0-9]|2[0-8])|(0[13-9]|1[0-2])-(29|30)|(0[13578]|1[02])-31)"
_CLOCK = r"([01][0-9]|2[0-3]):[0-5][0-9](:[0-5][0-9](\.[0-9]{1,6})?)?"
_OFFSET = r"(Z|[+-](0[0-9]|1[0-4])(:?[0-5][0-9])?)"
_ISO_FORMATS = {"Ydm": "Y-m-d", "HMYdm": "Y-m-d H:M", "HMSYdm": "Y-m-d H:M:S"}  # by their sorted letters
_NAIVE, _ZONED = pa.timestamp("us"), pa.timestamp("us", "UTC")

_TIME = re.compile(r"([0-9]{1,2}):([0-9]{2})(?::([0-9]{2})(?:[.,]([0-9]+))?)?")
_MOMENT = re.compile(
    r"(?:(?P<year>[0-9]{4})[-/.](?P<month>[0-9]{1,2})[-/.](?P<day>[0-9]{1,2})|(?P<packed>(?:19|2[01])[0-9]{6}))"
    r"(?:[T ] *(?P<time>[0-9:.,]+) ?(?P<offset>Z|UTC|[+-][0-9]{2}(?::?[0-9]{2}){0,2})?)?"
)


def read_plain_moments(text: pa.Array, type: ColumnType, spelling: Spelling) -> pa.Array:
    """The values that are plainly spelled and surely fit; null for the rest."""
    if spelling.round is not None or (spelling.date_format and type.kind == "time"):
        return pa.nulls(len(text), arrow_type(type))
    if spelling.date_format:
        text = _in_iso_order(text, spelling.date_format)
    if type.kind == "date":
        return _cast(text, pa.date32(), _DAY)
    if type.kind == "time":
        values = _cast(pc.binary_join_element_wise("1970-01-01", only(text, _CLOCK), " "), _NAIVE, ".*")
    elif type.zoned and spelling.timezone:
        naive = _cast(text, _NAIVE, f"{_DAY}([T ]{_CLOCK})?")
        naive = where(pc.less(pc.year(naive), 2038), naive)  # Arrow knows no later clock changes
        values, latest = (
            pc.assume_timezone(naive, spelling.timezone, ambiguous=side, nonexistent=side).cast(_ZONED)
            for side in ("earliest", "latest")
        )
        values = where(pc.equal(values, latest), values)
    elif type.zoned:
        values = _cast(text, _ZONED, f"{_DAY}[T ]{_CLOCK}{_OFFSET}")
    else:
        values = _cast(text, _NAIVE, f"{_DAY}([T ]{_CLOCK})?")
    return fitting_moments(values, type).cast(arrow_type(type))


def _in_iso_order(text: pa.Array, date_format: str) -> pa.Array:
    """The values that fill an all-numeric format to its full width, respelled; null for the rest."""
    pieces = re.split("%(.)", date_format)
    letters = pieces[1::2]
    iso = _ISO_FORMATS.get("".join(sorted(letters)))
    if iso is None or date_format.endswith("%"):
        return pa.nulls(len(text), pa.string())
    pieces[0::2] = map(re.escape, pieces[0::2])
    pieces[1::2] = ("([0-9]{4})" if letter == "Y" else "([0-9]{2})" for letter in letters)
    groups = "".join(f"\\{letters.index(part) + 1}" if part in letters else part for part in iso)
    return pc.replace_substring_regex(only(text, "".join(pieces)), f"^{''.join(pieces)}$", groups)


def fitting_moments(values: pa.Array, type: ColumnType) -> pa.Array:
    """Null where a timestamp is finer than the column, or a value lies outside the years 1 to 9999."""
    is_day = values.type == pa.date32()
    ticks = values.cast(pa.int32() if is_day else pa.int64())
    per_day = 1 if is_day else 86_400_000_000
    fits = pc.and_(pc.greater_equal(ticks, -719_162 * per_day), pc.less(ticks, 2_932_897 * per_day))
    if not is_day and type.scale is not None and type.scale < 6:
        fits = pc.and_(fits, pc.equal(pc.modulo(ticks, 10 ** (6 - type.scale)), 0))
    return where(fits, values)


def _cast(text: pa.Array, to: pa.DataType, pattern: str) -> pa.Array:
    try:
        # Arrow would also take an hour without minutes.
        hours_only = pa.array((13, 14, 16, 18, 19) if getattr(to, "tz", None) else (13,), pa.int32())
        if pc.any(pc.is_in(pc.binary_length(text), hours_only)).as_py():
            text = where(pc.equal(pc.find_substring(text, ":"), 13), text)
        values = text.cast(to)
    except pa.ArrowInvalid:
        values = only(text, pattern).cast(to)
    return fitting_moments(values, ColumnType("datetime"))


def read_moment(text: str, type: ColumnType, spelling: Spelling) -> date | datetime | time | None:
    try:
        moment, excess = _parse(text, type, spelling.date_format)
        if moment is None:
            return None
        moment = _in_zone(moment, type, spelling.timezone)
        if type.kind == "date":
            if moment.time() != time() or excess:
                raise Unfit("has a time of day, but the column holds dates; `expr: left(…, 10)` would drop it")
            return moment.date()
        moment = _to_places(moment, excess, 6 if type.scale is None else type.scale, spelling.round)
    except (ValueError, OverflowError):
        raise Unfit("no such date or time exists; correct it, or check `date_format`") from None
    return moment.time() if type.kind == "time" else moment


def _parse(text: str, type: ColumnType, date_format: str | None) -> tuple[datetime | None, str]:
    """The moment, and the digits of its seconds beyond the sixth."""
    if date_format in ("jde_julian", "cyymmdd"):
        return _erp_date(text, date_format), ""
    if date_format:
        return _formatted(text, date_format), ""
    found = _MOMENT.fullmatch(f"1970-01-01 {text}" if type.kind == "time" else text)
    clock = found and _TIME.fullmatch(found["time"] or "0:00")
    if not found or not clock:
        example = "23:59:00" if type.kind == "time" else "2026-12-31"
        raise Unfit(f"not written like {example}; `date_format` would accept another spelling")
    packed = found["packed"]
    year, month, day = (packed[:4], packed[4:6], packed[6:]) if packed else found.group("year", "month", "day")
    fraction, offset = clock[4] or "", (found["offset"] or "").replace("UTC", "Z")
    iso = f"{year}-{month:0>2}-{day:0>2}T{clock[1]:0>2}:{clock[2]}:{clock[3] or '00'}.{fraction[:6]:0<6}{offset}"
    return datetime.fromisoformat(iso), fraction[6:].rstrip("0")


def _formatted(text: str, date_format: str) -> datetime:
    try:
        moment = datetime.strptime(text, date_format)
    except (ValueError, re.error):
        raise Unfit(f"not a real date or time in the `date_format` {date_format}") from None
    # strptime would guess whether 1122026 is in February or December.
    for run in re.findall("(?:%[YymdHMSj]){2,}", date_format):
        if moment.strftime(run) not in text:
            raise Unfit(f"has too few digits for the `date_format` {date_format}; `expr: lpad(…)` can add zeros")
    return moment


def _erp_date(text: str, date_format: str) -> datetime | None:
    """Both formats count years from 1900, and write 0 for no date."""
    julian = date_format == "jde_julian"
    if not (found := re.fullmatch(rf"0*([0-9]{{1,{6 if julian else 7}}})(?:\.0*)?", text)):
        raise Unfit(f"not a date in the `date_format` {date_format}")
    if not (number := int(found[1])):
        return None
    if not julian:
        return datetime(1900 + number // 10_000, number // 100 % 100, number % 100)
    year = 1900 + number // 1000
    moment = datetime(year, 1, 1) + timedelta(days=number % 1000 - 1)
    if moment.year != year:
        raise ValueError(text)
    return moment


def _in_zone(moment: datetime, type: ColumnType, zone_name: str | None) -> datetime:
    if type.zoned and moment.tzinfo:
        return moment.astimezone(UTC)
    if not type.zoned and not moment.tzinfo:
        return moment
    if zone_name is None:
        problem = "has no zone, but the column needs one" if type.zoned else "has a zone, but the column has none"
        raise Unfit(f"{problem}; `timezone` would accept it")
    zone = ZoneInfo(zone_name)
    if not type.zoned:
        return moment.astimezone(zone).replace(tzinfo=None)
    if zone.utcoffset(moment) != zone.utcoffset(moment.replace(fold=1)):
        raise Unfit(f"the clocks changed at this time in {zone_name}; write it with its offset")
    return moment.replace(tzinfo=zone).astimezone(UTC)


def _to_places(moment: datetime, excess: str, places: int, round_to: int | None) -> datetime:
    if round_to is not None and round_to <= 6:
        unit = 10 ** (6 - round_to)
        rest = moment.microsecond % unit
        up = rest * 2 >= unit if unit > 1 else excess >= "5"
        moment, excess = moment + timedelta(microseconds=unit * up - rest), ""
    if excess or moment.microsecond % 10 ** (6 - places):
        raise Unfit(f"has more than {places} decimal places of a second; `round: {places}` would accept it")
    return moment

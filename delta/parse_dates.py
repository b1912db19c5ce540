"""Reads dates and times from text. A time gains or loses a zone only through `timezone`."""

import re
from dataclasses import dataclass
from datetime import UTC, date, datetime, time, timedelta
from fractions import Fraction
from zoneinfo import ZoneInfo

import pyarrow as pa

from ..definitions.column_types import ColumnType
from ..definitions.date_formats import EPOCH_UNITS, ERP_FORMATS, ZERO_DATE
from .arrays import pc
from .special_values import is_beyond_calendar, read_special_moment
from .spelling import Spelling, Unfit, arrow_type, only, where

# Days that exist in every year; 29 February is left to the slower reader.
_DAY = r"[1-9][0-9]{3}-((0[1-9]|1[0-2])-(0[1-9]|1[0-9]|2[0-8])|(0[13-9]|1[0-2])-(29|30)|(0[13578]|1[02])-31)"
_CLOCK = r"([01][0-9]|2[0-3]):[0-5][0-9](:[0-5][0-9](\.[0-9]{1,6})?)?"
_OFFSET = r"(Z|[+-](0[0-9]|1[0-4])(:?[0-5][0-9])?)"
_ISO_FORMATS = {"Ydm": "Y-m-d", "HMYdm": "Y-m-d H:M", "HMSYdm": "Y-m-d H:M:S"}  # by their sorted letters
_NAIVE = pa.timestamp("us")
_ZONED = pa.timestamp("us", "UTC")

_TIME = re.compile(r"([0-9]{1,2}):([0-9]{2})(?::([0-9]{2})(?:[.,]([0-9]+))?)?")
_MOMENT = re.compile(
    r"(?:(?P<year>[0-9]{4})[-/.](?P<month>[0-9]{1,2})[-/.](?P<day>[0-9]{1,2})|(?P<packed>(?:19|2[01])[0-9]{6}))"
    r"(?:[T ] *(?P<time>[0-9:.,]+) ?(?P<offset>Z|UTC|[+-][0-9]{2}(?::?[0-9]{2}){0,2})?)?"
)
_EPOCH_BY_DIGITS = {10: "epoch_seconds", 13: "epoch_millis", 16: "epoch_micros"}  # from 2001 to 2286


@dataclass(frozen=True)
class _Parsed:
    """A date or time as its text gives it."""

    moment: datetime
    excess: str = ""  # the digits of its seconds beyond the sixth
    ends_day: bool = False  # it was written as 24:00, and `moment` is the start of the next day


def read_plain_moments(text: pa.Array, type: ColumnType, spelling: Spelling) -> pa.Array:
    """The values that are plainly spelled and surely fit; null for the rest."""
    if spelling.round is not None or (spelling.date_format and type.kind == "time"):
        return pa.nulls(len(text), arrow_type(type))
    if spelling.date_format in EPOCH_UNITS:
        return _plain_epochs(text, type, EPOCH_UNITS[spelling.date_format], spelling.timezone)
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


def _plain_epochs(text: pa.Array, type: ColumnType, unit: int, zone_name: str | None) -> pa.Array:
    if type.kind != "datetime" or not (type.zoned or zone_name):
        return pa.nulls(len(text), arrow_type(type))
    counts = only(text, "[0-9]{1,18}").cast(pa.int64())
    counts = where(pc.less(counts, 2**31 * 1_000_000 // unit), counts)  # Arrow knows no clock changes after 2037
    values = pc.multiply(counts, unit).cast(_ZONED)
    if not type.zoned:
        values = pc.local_timestamp(values.cast(pa.timestamp("us", zone_name)))
    return fitting_moments(values, type)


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


def read_moment(text: str, type: ColumnType, spelling: Spelling) -> date | datetime | time | int | None:
    special = read_special_moment(text, type, spelling.from_database) if type.extended else None
    if special is not None and not (spelling.date_format and text[0].isdigit()):
        return special
    if type.has_date and is_beyond_calendar(text):
        raise Unfit("outside the years 1 to 9999; `map` can translate it, and a column of text takes it as it is")
    try:
        parsed = _parse(text, type, spelling)
        if parsed is None:
            return None
        moment = _in_zone(parsed.moment, type, spelling.timezone)
        if type.kind == "date":
            if moment.time() != time() or parsed.excess or parsed.ends_day:
                raise Unfit(f"has a time of day, but the column holds dates; {_date_alone(spelling.date_format)}")
            return moment.date()
        if type.kind == "time" and parsed.ends_day:
            raise Unfit(f'this column cannot hold the end of a day; `map: {{"{text}": "00:00"}}` makes it the start')
        moment = _to_places(moment, parsed.excess, 6 if type.scale is None else type.scale, spelling.round)
    except (ValueError, OverflowError):
        raise Unfit("no such date or time exists; correct it, or check `date_format`") from None
    return moment.time() if type.kind == "time" else moment


def _date_alone(date_format: str | None) -> str:
    """How to drop the time of day from values in this format."""
    if date_format in EPOCH_UNITS:
        day = f"make_timestamp(…::BIGINT * {EPOCH_UNITS[date_format]})::DATE"
        return f"`expr: {day}` in place of `date_format` gives the day in UTC"
    if date_format:
        return "`expr: left(…, 10)` would drop it, with a `date_format` for the date alone"
    return "`expr: left(…, 10)` would drop it"


def _parse(text: str, type: ColumnType, spelling: Spelling) -> _Parsed | None:
    date_format = spelling.date_format
    if date_format in ERP_FORMATS:
        moment = _erp_date(text, date_format)
        return None if moment is None else _Parsed(moment)
    if date_format in EPOCH_UNITS:
        return _epoch(text, date_format)
    if type.has_date and ZERO_DATE.fullmatch(text):
        raise Unfit(
            f'zeros stand for no date; `nulls: ["{text}"]` on a CSV, Excel or fixed-width source, '
            f'or `map: {{"{text}": null}}` on the field, reads them as NULL'
        )
    if date_format:
        return _formatted(text, date_format, minds_zone=type.zoned or spelling.timezone is not None)
    return _iso(text, type)


def _iso(text: str, type: ColumnType) -> _Parsed:
    found = _MOMENT.fullmatch(f"1970-01-01 {text}" if type.kind == "time" else text)
    clock = found and _TIME.fullmatch(found["time"] or "0:00")
    if not found or not clock:
        epoch_format = _likely_epoch_format(text)
        if epoch_format and type.has_date:
            raise Unfit(f"not written like 2026-12-31; `date_format: {epoch_format}` would count it from 1970")
        example = "23:59:00" if type.kind == "time" else "2026-12-31"
        raise Unfit(f"not written like {example}; `date_format` would accept another spelling")
    packed = found["packed"]
    year, month, day = (packed[:4], packed[4:6], packed[6:]) if packed else found.group("year", "month", "day")
    fraction = clock[4] or ""
    offset = (found["offset"] or "").replace("UTC", "Z")
    hour = "00" if clock[1] == "24" else clock[1]
    iso = f"{year}-{month:0>2}-{day:0>2}T{hour:0>2}:{clock[2]}:{clock[3] or '00'}.{fraction[:6]:0<6}{offset}"
    moment = datetime.fromisoformat(iso)
    excess = fraction[6:].rstrip("0")
    return _end_of_day(moment, excess) if clock[1] == "24" else _Parsed(moment, excess)


def _end_of_day(start: datetime, excess: str = "") -> _Parsed:
    """24:00, given the same text read with the hour 0."""
    if start.time() != time() or excess:
        raise ValueError("later than 24:00")
    return _Parsed(start + timedelta(days=1), ends_day=True)


def _formatted(text: str, date_format: str, minds_zone: bool) -> _Parsed:
    # 24:00 is tried first, since strptime would take the 24 of 2400 for an hour of one digit, and more.
    pattern = date_format.replace("%H", "24")
    moment = _by_pattern(text, pattern) if pattern != date_format and "24" in text else None
    ends_day = moment is not None and moment.time() == time()
    if not ends_day:
        pattern = date_format
        moment = _by_pattern(text, pattern)
    if moment is None:
        raise Unfit(f"not a real date or time in the `date_format` {date_format}")
    # strptime would guess whether 1122026 is in February or December.
    for run in re.findall("(?:%[YymdHMSj]|24){2,}", pattern):
        if moment.strftime(run) not in text:
            raise Unfit(f"has too few digits for the `date_format` {date_format}; `expr: lpad(…)` can add zeros")
    # strptime reads these two parts, and then ignores them.
    if "%p" in date_format and moment.strftime("%p") not in text.upper():
        raise Unfit("its hour contradicts its AM or PM; write %I in the `date_format` for a 12-hour clock")
    if "%Z" in date_format and minds_zone and not moment.tzinfo and re.search("UTC|GMT", text.upper()):
        moment = moment.replace(tzinfo=UTC)
    return _end_of_day(moment) if ends_day else _Parsed(moment)


def _by_pattern(text: str, date_format: str) -> datetime | None:
    try:
        return datetime.strptime(text, date_format)
    except (ValueError, re.error):
        return None


def _epoch(text: str, date_format: str) -> _Parsed:
    if not re.fullmatch(r"-?[0-9]{1,20}(\.[0-9]{1,9})?", text):
        raise Unfit(f"not a plain number, which the `date_format` {date_format} needs")
    micros, rest = divmod(Fraction(text) * EPOCH_UNITS[date_format], 1)
    try:
        moment = datetime(1970, 1, 1, tzinfo=UTC) + timedelta(microseconds=micros)
    except OverflowError:
        other = _likely_epoch_format(text)
        advice = f"`date_format: {other}` would accept it" if other else "correct it, or translate it with `map`"
        raise Unfit(f"outside the years 1 to 9999 as {date_format}; {advice}") from None
    return _Parsed(moment, f"{int(rest * 10**9):09}".rstrip("0"))


def _likely_epoch_format(text: str) -> str | None:
    found = re.fullmatch(r"([0-9]+)(\.[0-9]+)?", text)
    return _EPOCH_BY_DIGITS.get(len(found[1])) if found else None


def _erp_date(text: str, date_format: str) -> datetime | None:
    """Both formats count years from 1900, and write 0 for no date."""
    julian = date_format == "jde_julian"
    found = re.fullmatch(rf"0*([0-9]{{1,{6 if julian else 7}}})(?:\.0*)?", text)
    if not found:
        raise Unfit(f"not a date in the `date_format` {date_format}")
    number = int(found[1])
    if not number:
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
        moment = moment + timedelta(microseconds=unit * up - rest)
        excess = ""
    if excess or moment.microsecond % 10 ** (6 - places):
        raise Unfit(f"has more than {places} decimal places of a second; `round: {places}` would accept it")
    return moment

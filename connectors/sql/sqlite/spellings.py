"""SQLite keeps dates and times as text, which other programs spell in other ways. Each function gives SQL."""

from collections.abc import Sequence


def of_time(time: str) -> list[str]:
    """The spellings of a time of day."""
    return [f"substr({form}, 12)" for form in _precisions(f"('1970-01-01 ' || {time})")]


def of_moment(moment: str) -> list[str]:
    """The spellings of a date, or of a date and time without a zone."""
    day = f"CASE WHEN length({moment}) = 10 OR {moment} LIKE '% 00:00:00' THEN substr({moment}, 1, 10) END"
    return [day, *_with_either_separator(f"({moment} || substr(' 00:00:00', length({moment}) - 9))")]


def of_instant(instant: str, offsets: Sequence[str]) -> list[str]:
    """The spellings of a time in UTC, there and at each of these offsets, which look like +02:00."""
    naive = f"replace({instant}, '+00:00', '')"
    spellings = []
    for form in _with_either_separator(naive):
        spellings += [f"{form} || 'Z'", f"{form} || '+00:00'"]
    for offset in offsets:
        local = f"(datetime(substr({naive}, 1, 19), '{offset}') || substr({naive}, 20))"
        spellings += [f"{form} || '{offset}'" for form in _with_either_separator(local)]
    return spellings


def of_untyped(text: str) -> list[str]:
    """A text, and the integer that it spells, for a column without a type."""
    return [text, f"CASE WHEN CAST(CAST({text} AS INTEGER) AS TEXT) = {text} THEN CAST({text} AS INTEGER) END"]


def _with_either_separator(moment: str) -> list[str]:
    spellings = []
    for form in _precisions(moment):
        spellings += [form, f"replace({form}, ' ', 'T')"]
    return spellings


def _precisions(moment: str) -> list[str]:
    """As it is, to the microsecond, and where nothing is lost to the millisecond and the minute."""
    micro = f"substr({moment} || CASE WHEN length({moment}) = 19 THEN '.' ELSE '' END || '000000', 1, 26)"
    return [
        moment,
        micro,
        f"CASE WHEN length({moment}) <= 23 THEN substr({micro}, 1, 23) END",
        f"CASE WHEN substr({moment}, 17) = ':00' THEN substr({moment}, 1, 16) END",
    ]

"""`:name` in a request's path and parameters, where the text around it is no SQL."""

import re
from collections.abc import Callable, Iterator, Mapping
from datetime import date
from decimal import Decimal
from typing import Any

_TOKEN = re.compile(r"\\:|(?<!\w):([^\W\d]\w*)")


def names_in(data: Any) -> Iterator[str]:
    """Of a text, or of all the texts in mappings and lists."""
    if isinstance(data, str):
        yield from filter(None, _TOKEN.findall(data))
    elif data:
        for inner in data.values() if isinstance(data, Mapping) else data:
            yield from names_in(inner)


def as_sql(**options: Any) -> Iterator[tuple[str, str]]:
    """For `Options.sql_texts`: only the names, since what stands around them is no SQL."""
    return ((key, f":{name}") for key, data in options.items() for name in names_in(data))


def spelled(value: Any) -> str:
    if isinstance(value, bool):
        return "true" if value else "false"
    if isinstance(value, date):
        return value.isoformat()
    return format(value, "f") if isinstance(value, Decimal) else str(value)


def fill(text: str, spell: Callable[[str], str]) -> str:
    """`spell` is given each name."""
    return _TOKEN.sub(lambda found: spell(found[1]) if found[1] else ":", text)


def filled(data: Any, values: Mapping[str, Any], spell: Callable[[Any], str] = spelled) -> Any:
    """A text that needs a parameter without a value is left out, and so is the whole entry of a list that holds it."""

    def is_known(part: Any) -> bool:
        return all(values[name] is not None for name in names_in(part))

    if isinstance(data, Mapping):
        kept = {key: inner for key, inner in data.items() if not isinstance(inner, str) or is_known(inner)}
        return {key: filled(inner, values, spell) for key, inner in kept.items()}
    if isinstance(data, list):
        return [filled(inner, values, spell) for inner in data if is_known(inner)]
    return fill(data, lambda name: spell(values[name])) if data else ""

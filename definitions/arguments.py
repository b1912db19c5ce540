"""`:name` outside SQL. It is a whole argument or an option's value, so that it never lands inside a script."""

import re
from collections.abc import Mapping
from typing import Any

_ARGUMENT = re.compile(r"(?P<option>[\w.-]+=)?:(?P<escaped>:)?(?P<name>[^\W\d]\w*)")


def name_in(text: str | None) -> str | None:
    found = _ARGUMENT.fullmatch(text or "")
    return found["name"] if found and not found["escaped"] else None


def value_of(text: str | None, values: Mapping[str, Any]) -> Any:
    """A lone `:name` keeps its type."""
    found = _ARGUMENT.fullmatch(text or "")
    if not found:
        return text
    value = f":{found['name']}" if found["escaped"] else values[found["name"]]
    return found["option"] + spelled(value) if found["option"] else value


def spelled(value: Any) -> str:
    return "" if value is None else str(value).lower() if isinstance(value, bool) else str(value)

"""The base of every definition model, and validation that reports file and line."""

import re
from dataclasses import dataclass
from datetime import date, timedelta
from decimal import Decimal
from pathlib import PurePosixPath
from typing import Annotated, Any, ClassVar, TypeVar

from pydantic import (
    AfterValidator,
    BaseModel,
    BeforeValidator,
    ConfigDict,
    PlainValidator,
    ValidationError,
    model_validator,
)
from pydantic_core import ErrorDetails, PydanticCustomError

from .document import Place
from .errors import DefinitionError, suggestion

MAX_DEBUG_DAYS = 14


def invalid(key: str | None, message: str) -> PydanticCustomError:
    """An error for a validator to raise about one of its model's keys, or (None) about the whole."""
    return PydanticCustomError("definition", "{message}", {"key": key, "message": message})


class Model(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid", defer_build=True)

    # The key that a bare scalar stands for, as `sku: item_no` stands for `sku: {from: item_no}`.
    shorthand: ClassVar[str | None] = None

    @classmethod
    def known_keys(cls) -> list[str]:
        return [field.alias or name for name, field in cls.model_fields.items()]

    def has(self, name: str) -> bool:
        """Whether the key was written in the file."""
        return name in self.model_fields_set

    @model_validator(mode="before")
    @classmethod
    def _expand_and_check_keys(cls, data: Any) -> Any:
        if cls.shorthand and isinstance(data, str):
            return {cls.shorthand: data}
        if isinstance(data, dict) and cls.model_config.get("extra") == "forbid":
            known = cls.known_keys()
            for key in data:
                if key not in known:
                    raise invalid(key, f"unknown key '{key}'. {suggestion(key, known, 'keys')}")
        return data


M = TypeVar("M", bound=Model)


def validate(model: type[M], data: Any, place: Place) -> M:
    try:
        return model.model_validate(data)
    except ValidationError as error:
        raise DefinitionError(*(_describe(detail, place) for detail in error.errors())) from None


_EXPECTED = {
    "string": "text",
    "int": "a whole number",
    "decimal": "a number",
    "bool": "true or false",
    "list": "a list",
    "dict": "keys with values, such as {key: value}",
    "model": "keys with values, such as {key: value}",
}


def _describe(detail: ErrorDetails, place: Place) -> str:
    for key in detail["loc"]:
        place /= key
    name = next((key for key in reversed(place.keys) if isinstance(key, str)), "the file")
    kind = detail["type"]
    context = detail.get("ctx", {})
    if kind == "definition":
        return f"{place / context['key'] if context['key'] else place}: {context['message']}"
    if kind == "missing":
        return f"{place}: '{name}' is missing. Add it."
    if kind == "too_short":
        return f"{place}: '{name}' is empty. Give it at least one entry."
    if kind == "literal_error":
        choices = re.findall(r"'([^']*)'", context["expected"])
        given = str(detail["input"] or "")
        return f"{place}: '{name}' cannot be '{given}'. {suggestion(given, choices)}"
    expected = _EXPECTED.get(kind.split("_")[0])
    if expected:
        return f"{place}: '{name}' must be {expected}."
    return f"{place}: '{name}' {detail['msg'].removeprefix('Input ').removeprefix('Value error, ')}."


def listed(value: Any) -> Any:
    return [value] if isinstance(value, str) else value


def _scalar(value: Any) -> str | None:
    if value is not None and not isinstance(value, str):
        raise ValueError("must be a single value")
    return value


@dataclass(frozen=True)
class Limit:
    """A number of rows, or a percentage of them."""

    amount: Decimal
    percent: bool = False

    def passed_by(self, count: int | Decimal, total: int | Decimal) -> bool:
        return count * 100 > self.amount * total if self.percent else count > self.amount

    def __str__(self) -> str:
        return f"{self.amount}{'%' if self.percent else ''}"


def _limit(value: Any) -> Limit:
    if value == "unlimited":
        return Limit(Decimal("Infinity"))
    found = re.fullmatch(r"([0-9]+(?:\.[0-9]+)?) ?(%?)", str(value))
    if found:
        return Limit(Decimal(found[1]), bool(found[2]))
    raise ValueError("must be a number, a percentage such as 5%, or unlimited")


def _duration(value: Any) -> timedelta:
    found = re.fullmatch(r"([0-9]{1,6}) ?([smhd])|0", str(value))
    if found:
        return timedelta(seconds=int(found[1] or 0) * {"s": 1, "m": 60, "h": 3600, "d": 86400}[found[2] or "s"])
    raise ValueError("must be a duration such as 90s, 15m, 2h or 30d")


def _timeout(value: Any) -> timedelta | None:
    if value == "unlimited":
        return None
    duration = _duration(value)
    if not duration:
        raise ValueError("cannot be zero. For no limit, write unlimited")
    return duration


def _debug_until(value: Any) -> date:
    try:
        day = date.fromisoformat(str(value))
    except ValueError:
        raise ValueError(f"must be a date such as {date.today() + timedelta(days=2)}") from None
    if day > (latest := date.today() + timedelta(days=MAX_DEBUG_DAYS)):
        raise ValueError(f"may be at most {MAX_DEBUG_DAYS} days ahead: {latest} or earlier")
    return day


def _bytes(value: Any) -> int:
    found = re.fullmatch(r"([0-9]+(?:\.[0-9]+)?) ?([KMG])i?B", str(value), re.IGNORECASE)
    if found:
        return int(float(found[1]) * 1024 ** ("KMG".index(found[2].upper()) + 1))
    raise ValueError("must be a size such as 512MB or 2GB")


def _function_name(name: str) -> str:
    if not re.fullmatch(r"\w+(\.\w+)*:\w+", name):
        raise ValueError("must be module:function, such as hooks:tidy for a function in hooks.py")
    return name


def _subfolder(value: Any) -> str:
    path = PurePosixPath(str(value))
    if not isinstance(value, str) or path.is_absolute() or ".." in path.parts or not path.parts:
        raise ValueError("must be a folder inside the connection's, such as done")
    return str(path)


def _masks(masks: list[str]) -> list[str]:
    for mask in masks:
        path = PurePosixPath(mask)
        if path.is_absolute() or ".." in path.parts or not path.parts:
            raise ValueError(f"must lie inside the connection's folder, and '{mask}' does not")
        if any("**" in part and part != "**" for part in path.parts):
            raise ValueError("may hold ** only as a whole folder name, as in **/items.csv")
    return masks


Duration = Annotated[timedelta, PlainValidator(_duration)]
Timeout = Annotated[timedelta | None, PlainValidator(_timeout)]
DebugUntil = Annotated[date | None, PlainValidator(_debug_until)]
Size = Annotated[int, PlainValidator(_bytes)]
FunctionName = Annotated[str, AfterValidator(_function_name)]
Subfolder = Annotated[str, PlainValidator(_subfolder)]
Names = Annotated[list[str], BeforeValidator(listed)]
Masks = Annotated[Names, AfterValidator(_masks)]
Scalar = Annotated[str | None, PlainValidator(_scalar)]
LimitOption = Annotated[Limit, PlainValidator(_limit)]

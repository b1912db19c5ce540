"""The options of a source that calls a web service."""

import re
from collections.abc import Iterator, Mapping
from typing import Annotated, Any, Literal, Self

from pydantic import AfterValidator, model_validator
from pydantic import Field as Option

from ....definitions.model import Model, invalid
from ....definitions.placeholders import placeholders
from ....definitions.step import SourceDefinition
from ...connection import Options
from ...cursors import CursorSupport
from ..params import as_sql

_WAYS = ("link_header", "next", "cursor", "last", "offset", "page")
_SELECTING = {"path", "params", "records", "odata", "operation", "bapi"}
_ONLY_WITH = {
    "param": ("cursor", "last"),
    "start": ("offset", "page"),
    "check_order": ("offset", "page", "next", "link_header"),
    "size_param": ("size",),
}


class Paging(Model):
    """How to get from one page to the next, and how to tell that all have come."""

    link_header: bool = False
    next: str | None = None  # this, `cursor`, `more` and `total` are paths in the reply
    cursor: str | None = None
    last: str | None = None  # a path in the page's last record
    offset: str | None = None  # this, `page`, `param` and `size_param` name parameters of the request
    page: str | None = None
    param: str | None = None
    start: int = Option(default=0, ge=0)
    size: int | None = Option(default=None, ge=1)
    size_param: str = "limit"
    more: str | None = None
    total: str | None = None
    total_header: str | None = None
    check_order: bool = True

    @property
    def is_by_position(self) -> bool:
        """Whether a record that comes or goes moves the others to other pages."""
        return bool(self.offset or self.page)

    @property
    def params(self) -> list[str]:
        """The names of the request's parameters that the paging sets."""
        names = [self.param, self.offset, self.page]
        if self.size:
            names.append(self.size_param)
        return [name for name in names if name]

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        if sum(bool(getattr(self, way)) for way in _WAYS) != 1:
            raise invalid(None, f"'paging' needs exactly one of {', '.join(_WAYS)}.")
        for key, partners in _ONLY_WITH.items():
            if self.has(key) and not any(getattr(self, partner) for partner in partners):
                raise invalid(key, f"'{key}' has no effect without {' or '.join(map(repr, partners))}. Remove it.")
        if (self.cursor or self.last) and not self.param:
            raise invalid(None, "'paging' needs 'param': the request's parameter that takes the cursor.")
        if self.page and not self.has("start"):
            # A service that counts from 0 would lose its first page without a sign.
            raise invalid(None, "'paging' needs 'start': the number of the service's first page, 1 or 0.")
        if self.total and self.total_header:
            raise invalid("total_header", "the total comes from 'total' or from 'total_header'. Remove one of them.")
        return self


class PagedOptions(Options):
    """The options that every kind of web source has."""

    params: dict[str, Any] = Option(default_factory=dict)
    records: str | None = None
    paging: Paging | None = None

    @property
    def may_lack_values(self) -> bool:
        return True

    def sql_texts(self) -> Iterator[tuple[str, str]]:
        return as_sql(path=getattr(self, "path", None), params=self.params)

    def selection(self) -> Mapping[str, Any]:
        return self.model_dump(include=_SELECTING, exclude_defaults=True)


def _below_the_url(path: str) -> str:
    if re.match(r"[a-z]+://", path, re.IGNORECASE) or ".." in path.split("/"):
        raise ValueError("must lie below the connection's 'url', such as /items")
    if re.search(r"[?#\x00-\x1f]", path):
        raise ValueError("cannot hold ?, # or a line break. A query's parameters go under 'params'")
    return path


Path = Annotated[str, AfterValidator(_below_the_url)]


class HttpSourceOptions(PagedOptions):
    """The options of a source on an `http` connection, plain or OData."""

    path: Path = ""
    odata: Annotated[str, Option(min_length=1), AfterValidator(_below_the_url)] | None = None
    select: str | None = None
    expand: str | None = None
    version: Literal["2", "4"] | None = None

    @property
    def sends_conditions(self) -> bool:
        return bool(self.odata)

    @property
    def cursor_support(self) -> CursorSupport:
        return "condition" if self.odata else "param"

    def sql_texts(self) -> Iterator[tuple[str, str]]:
        yield from super().sql_texts()
        for key in ("odata", "expand"):
            for name in placeholders(getattr(self, key)):
                yield key, f":{name}"

    def problem_with(self, source: SourceDefinition) -> tuple[str, str] | None:
        param = source.incremental.param if source.incremental else None
        if param and (param in self.params or (self.paging and param in self.paging.params)):
            return "incremental", f"'{param}' takes the cursor, so it cannot be under 'params' or 'paging' too."
        if not self.odata:
            return None
        for name, key in (("$filter", "where"), ("$select", "select"), ("$expand", "expand")):
            if name in self.params:
                return "params", f"write '{name}' as '{key}', beside 'odata'."
        return None

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        for key in ("select", "expand", "version"):
            if self.has(key) and not self.odata:
                raise invalid(key, f"'{key}' has no effect without 'odata'. Remove it.")
        if self.odata and self.records:
            raise invalid("records", "'records' has no effect beside 'odata'. Remove it.")
        if self.odata and self.paging and not self.paging.offset:
            raise invalid("paging", "OData's next links are followed without 'paging'. Remove it, or use 'offset'.")
        for name, value in self.params.items():
            values = value if isinstance(value, list) else [value]
            if not all(isinstance(item, str | None) for item in values):
                raise invalid("params", f"'{name}' must be a single value, or a list of them.")
            if self.paging and name in self.paging.params:
                raise invalid("params", f"'{name}' is set by 'paging'. Remove it here.")
        return self

"""Finds a source whose rows leave it only because they grow old, in a step that would then delete them."""

import re
from collections.abc import Iterator, Mapping, Sequence
from typing import TYPE_CHECKING, Any

from ...definitions.document import Place
from ...definitions.names import find_name
from ...definitions.parameters import Parameter
from ...definitions.placeholders import placeholders
from ..planning.filters import look_back_parameters, scope_of
from ..resolving import ResolvedSource, ResolvedStep
from .clocks import NEWEST_VALUE, SERVICE_CLOCK, SQL_CLOCK

if TYPE_CHECKING:
    from .moving_filters import MovingFilters

# By key, what makes a whole query or condition of a source's text. The other keys hold no SQL.
_STATEMENTS = {"where": "{}", "query": "{}", "from": "SELECT * FROM {}", "select": "SELECT {}"}
_CLOCK_NAMES = {"now": "the present time", "today": "today's date", "newest": "that of the newest row"}


def look_back_problem(step: ResolvedStep, parameters: Mapping[str, Parameter]) -> tuple[Place, str] | None:
    """A row that merely ages out of the source's window must not be deleted."""
    if step.definition.delete and not step.definition.source.partial:
        for place, date in _look_backs(step.source, parameters, step):
            return step.place / "delete", (
                f"the source ({place}) is filtered by a moving date, {date}, so rows that only grew old would be "
                "deleted. Give 'delete' a 'scope' that has the same date on the same column, such as a relative_date "
                "parameter in both. If such rows are to go, move the condition to 'delete_when', turned round."
            )
    for number, source in step.child_sources.items():
        child = step.definition.children[number]
        if child.table and child.delete == "remove":
            for place, date in _look_backs(source, parameters, None, parents=step.source):
                return step.place / "children" / number, (
                    f"these rows ({place}) are filtered by a moving date, {date}, so children that only grew old "
                    "would be removed. Set 'delete: ignore', or filter by the parent's date: join its table, and "
                    "repeat its 'where' with the same relative_date parameter, or with a day more."
                )
    return None


def view_look_back_problem(
    step: ResolvedStep, parameters: Mapping[str, Parameter], views: Sequence[str]
) -> tuple[Place, str] | None:
    """The same for the queries of the views that a deleting step reads.

    Its author may have no say in a view, so only what surely filters its rows is held against it.
    """
    if not any(SQL_CLOCK.search(view) for view in views):
        return None
    from .moving_filters import MovingFilters, Scope, parse, without_left_joins  # sqlglot takes a while to import

    moving = [name for name, parameter in parameters.items() if parameter.type == "relative_date"]
    trees = [without_left_joins(tree) for tree in (parse(view, ()) for view in views) if tree]
    filters = MovingFilters(trees, ["now", "today"])
    scope = Scope(parse(scope_of(step) or "", moving), lambda column: None)
    for look_back in (one for tree in trees for one in filters.look_backs(tree)):
        is_upper = look_back.bound is not None and look_back.bound.direction < 0
        if not is_upper and not scope.covers(look_back):
            return step.place / "delete", (
                f"the source reads a view that is filtered by a moving date, `{look_back.condition.sql()}`, so rows "
                "that only grew old would be deleted. Give 'delete' a 'scope' with the same date, or remove it."
            )
    return None


def _look_backs(
    source: ResolvedSource,
    parameters: Mapping[str, Parameter],
    step: ResolvedStep | None,
    parents: ResolvedSource | None = None,
) -> Iterator[tuple[Place, str]]:
    """Each filter that rows age out of while they are still in the step's scope, and its moving date."""
    yield from _in_service_language(source)
    texts = list(source.sql_texts())
    sql = "\n".join(text for _, text in texts)
    if not (SQL_CLOCK.search(sql) or NEWEST_VALUE.search(sql) or look_back_parameters(sql, parameters)):
        return
    from .moving_filters import (
        MovingFilters,
        Scope,
        follows_parents,
        odata_as_sql,
        parse,
    )  # sqlglot takes a while to import

    moving = [name for name, parameter in parameters.items() if parameter.type == "relative_date"]
    present = ["now", "today", *(f":{name}" for name in moving if parameters[name].default in ("0", 0))]
    trees = []
    for place, text in texts:
        key = str(place.keys[-1])
        sql = odata_as_sql(text) if key == "where" and source.options.sends_conditions else text
        trees.append(parse(_STATEMENTS[key].format(sql), moving) if key in _STATEMENTS else None)
    filters = MovingFilters([tree for tree in trees if tree], present)
    scope_text = (scope_of(step) if step else None) or ""
    scope = Scope(parse(scope_text, moving), lambda column: _origins(step, column, filters))
    parents_where = parse(parents.definition.where or "", moving) if parents else None
    for (place, text), tree in zip(texts, trees, strict=True):
        if tree is None:
            if place.keys[-1] == "select" or text.split() == scope_text.split():
                continue
            for name in look_back_parameters(text, parameters):
                if not scope.is_bounded_by(f":{name}"):
                    yield place, f":{name}"
            if clock := SQL_CLOCK.search(text):
                yield place, f"{clock[0].strip('( ')}, in SQL that cannot be analysed"
            continue
        for look_back in filters.look_backs(tree):
            clock = look_back.clocks[0]
            # Time only brings rows in under an upper bound. But a parameter of the scope may also be set back.
            is_upper = look_back.bound is not None and look_back.bound.direction < 0
            if is_upper and clock.removeprefix(":") not in placeholders(scope_text):
                continue
            if parents and follows_parents(look_back, _all_sql(source), parents_where, _all_sql(parents)):
                continue
            if not scope.covers(look_back):
                yield place, _CLOCK_NAMES.get(clock, clock)


def _all_sql(source: ResolvedSource) -> str:
    return "\n".join(text for place, text in source.sql_texts() if place.keys[-1] != "select")


def _in_service_language(source: ResolvedSource) -> Iterator[tuple[Place, str]]:
    """A period that a service works out by itself cannot be compared with a scope."""
    texts = [("params", text) for text in _texts_in(source.options.selection().get("params"))]
    if source.options.sends_conditions and source.definition.where:
        texts.append(("where", re.sub(r"'[^']*'|\bnow\(\)", "", source.definition.where)))  # now() is read as SQL
    for key, text in texts:
        if found := SERVICE_CLOCK.search(text):
            yield source.place / key, found[0].strip("=> ")


def _texts_in(data: Any) -> Iterator[str]:
    if isinstance(data, str):
        yield data
    elif isinstance(data, Mapping | list):
        for inner in data.values() if isinstance(data, Mapping) else data:
            yield from _texts_in(inner)


def _origins(step: ResolvedStep | None, column: str, filters: "MovingFilters") -> set[str] | None:
    """The source's columns from which a column of the target is filled. None where a hook may have renamed any."""
    if step is None or step.definition.on_rows:
        return None
    fields = step.definition.fields or {}
    field = fields.get(find_name(column, fields) or "")
    if field is None or not field.has_origin:
        return filters.origins([column])
    return filters.origins([field.column or "", *re.findall(r"\w+", field.column or field.expr or "")])

"""A job's steps, by its type and its processors."""

import re
from typing import Any

from ...definitions.names import loosely
from ...definitions.placeholders import placeholders
from . import clauses, suggestions
from .draft import Draft
from .export import ExportedStep
from .layout import CommentedMapping
from .loads import fold_children, load_of
from .names import slug, unused_name
from .parameters import PROCEDURE, declare
from .questions import Processor
from .sources import source_of

_TYPES = {"Refresh": "refresh", "Report": "report", "Execution": "execute", "Execute": "execute", "Submit": "submit"}
_STATEMENT = re.compile(r"(?i)\s*(insert|update|delete|merge|truncate|exec|execute|call|declare|begin)\b")
_BEFORE = "The function that runs first."
_AFTER = "The function that runs last; or `sql`, a statement for each row of a step without field maps."


def steps_of(draft: Draft) -> list[CommentedMapping]:
    """All steps of the job's file: Optimizely's own, between those that stand in for its processors."""
    job = draft.job
    kind = draft.choose("JobType", job.job_type, _TYPES, "Submit")
    before = _stand_in(job.pre_processor, ("none", "sqlquery"), _BEFORE, draft)
    after = _stand_in(job.post_processor, ("none", "fieldmap", "executestoredprocedure"), _AFTER, draft)
    steps = [
        *_python_step(before),
        *_own_steps(kind, after, draft),
        *_processor_step(kind, draft),
        *_procedure_step(draft),
        *_python_step(after),
    ]
    for step in steps:
        if job.max_retries:
            step["retries"] = min(job.max_retries, 100)
        empty = [key for key, value in step.items() if value in (None, [])]
        for key in empty:
            del step[key]
    return steps


def _own_steps(kind: str, after: Processor, draft: Draft) -> list[CommentedMapping]:
    """What becomes of the steps that the job has in Optimizely."""
    steps = []
    loads = []
    names = set()
    for origin in draft.job.steps:
        name = unused_name(slug(origin.name) or slug(origin.object_name) or "step", names)
        names.add(name)
        draft.step = name
        draft.check(origin)
        declare(origin.job_definition_step_parameters, draft)
        is_mapped = origin.job_definition_step_field_maps and loosely(origin.object_name) not in ("", "dataset")
        if kind == "refresh" and is_mapped:
            load = load_of(origin, name, draft)
            if load:
                loads.append(load)
                steps += [load.step, *load.further]
        else:
            step = _unmapped(kind, origin, after, draft)
            if step:
                steps.append(CommentedMapping({"name": name, **step}))
    for folded in fold_children(loads, draft):
        steps = [step for step in steps if step is not folded.step]
    draft.step = None
    if loads and loosely(draft.job.post_processor) == "none":
        draft.lose("Without a post processor, Optimizely loads nothing. So the steps have `enabled: false`.")
        for step in steps:
            step["enabled"] = False
    return steps


def _stand_in(name: str, built_in: tuple[str, ...], text: str, draft: Draft) -> Processor:
    """What stands in for a processor. One that is built in needs nothing."""
    if loosely(name) in built_in:
        return Processor()
    return draft.processor(name, {"python": suggestions.function_name(name)}, text)


def _python_step(processor: Processor) -> list[CommentedMapping]:
    if not processor.python:
        return []
    return [CommentedMapping({"python": processor.python})]


def _processor_step(kind: str, draft: Draft) -> list[CommentedMapping]:
    """The step for the integration processor, which does the job's work where no step reads through it."""
    if kind != "submit" and draft.job.steps:
        return []
    return _python_step(
        _stand_in(draft.job.integration_processor, ("none",), "The function that does its work.", draft)
    )


def _unmapped(kind: str, origin: ExportedStep, after: Processor, draft: Draft) -> dict[str, Any] | None:
    """Converts a step that loads no entity: a statement, a report, or rows for the post processor."""
    maps = origin.job_definition_step_field_maps
    if maps:
        pairs = ", ".join(f"{field_map.from_property} to {field_map.to_property}" for field_map in maps)
        draft.lose(f"Only a refresh of an entity has its field maps carried over. These are left out: {pairs}.")
    # Its questions are asked even if it is left out, so that one round of answers can keep it.
    source = {}
    hook = None
    shop = None
    if origin.select_clause.strip() and kind != "submit":
        source, hook = source_of(origin, draft)
    if source and (after.python or after.sql):
        shop, _ = draft.connection("shop")
    if kind == "execute" and _STATEMENT.match(origin.select_clause):
        return {"connection": source["connection"], "sql": _statement(source)}
    if not (source and (kind == "report" or after.sql)):
        loss = "The step is left out: what becomes of its rows is not in the export."
        if after.python and source:
            loss += " Answer its post processor with `sql` to keep it."
        draft.lose(loss)
        return None
    if after.sql:
        target = {"connection": shop, "sql": clauses.tidy(after.sql)}
        fields = {name: name for name in placeholders(after.sql)}
        return {"source": source, "on_rows": hook, "target": target, "mode": "append", "fields": fields or None}
    target = {"connection": draft.connection("reports")[0], "file": f"{slug(draft.job.name)}/{draft.step}-{{date}}.csv"}
    return {"source": source, "on_rows": hook, "target": target}


def _statement(source: dict[str, Any]) -> str:
    """The statement that was written into a step's clauses, put together again from its source."""
    query = source.get("query", "").removeprefix("select ")
    if query:
        return query
    parts = (("", "select"), ("from ", "from"), ("where ", "where"))
    return "\n".join(f"{word}{source[key]}" for word, key in parts if key in source)


def _procedure_step(draft: Draft) -> list[CommentedMapping]:
    """The step for the post processor ExecuteStoredProcedure, whose arguments are the job's other parameters."""
    if loosely(draft.job.post_processor) != "executestoredprocedure":
        return []
    parameters = sorted(draft.job.job_definition_parameters, key=lambda parameter: parameter.sequence)
    name = next((entry.default_value for entry in parameters if loosely(entry.name) == PROCEDURE), None)
    if not name:
        draft.lose("ExecuteStoredProcedure is left out: the parameter StoredProcedureName has no default.")
        return []
    arguments = [
        f":{draft.bind_names[loosely(entry.name)]}" for entry in parameters if loosely(entry.name) != PROCEDURE
    ]
    return [
        CommentedMapping({"connection": draft.connection("shop")[0], "procedure": name.strip(), "arguments": arguments})
    ]

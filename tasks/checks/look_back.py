"""Finds a source whose rows leave it only because they grow old."""

import re
from collections.abc import Mapping

from ...definitions.document import Place
from ...definitions.parameters import Parameter
from ...definitions.placeholders import placeholders
from ..planning.filters import filter_texts, look_back_parameters, scope_of
from ..resolving import ResolvedStep

_CLOCK = re.compile(
    r"""\b(?: current_date | current_timestamp | localtimestamp | sysdate | systimestamp
        | (?:now|today|getdate|getutcdate|sysdatetime|curdate|utc_date|utc_timestamp|clock_timestamp) \s*\(\s*\) )
    | \(\s*'now' | ,\s*'now'\s*[,)] | '(?:now|today|yesterday)'\s*::""",
    re.IGNORECASE | re.VERBOSE,
)


def look_back_problem(step: ResolvedStep, parameters: Mapping[str, Parameter]) -> tuple[Place, str] | None:
    """A row that merely ages out of the source's window must not be deleted."""
    if not step.definition.delete or step.definition.source.partial:
        return None
    scope = scope_of(step) or ""
    for place, text in filter_texts(step):
        if place.keys[-1] == "query":
            text = "".join(re.split(r"(?i)\bfrom\b", text, maxsplit=1)[1:])  # a date among the columns selects nothing
        dates = [f":{name}" for name in look_back_parameters(text, parameters) if name not in placeholders(scope)]
        if (clock := _CLOCK.search(text)) and not _CLOCK.search(scope):
            dates.append(clock[0].strip("(,): "))
        if dates:
            return step.place / "delete", (
                f"the source ({place}) is filtered by a moving date, {dates[0]}, so rows that only grew old "
                "would be deleted. Give 'delete' a 'scope' with the same date, or remove it."
            )
    return None

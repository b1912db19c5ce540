"""Reads what a JSON reply says about each record."""

import json
from collections import Counter, defaultdict
from collections.abc import Sequence
from typing import Any

from ....definitions.errors import plural
from ....definitions.secrets import redact
from ....delta.text import python_text
from ...files.json_columns import matches
from ...protocols import Answer, Outcome, Outcomes, Unanswered
from ..messages import Reply, excerpt
from .options import Results

_YES = ("true", "1", "y", "yes", "ok", "success")
_NO = ("false", "0", "n", "no", "error", "failed", "failure")

Verdict = tuple[Outcome, str] | None  # None: acknowledged


def content_of(reply: Reply) -> Any:
    try:
        return reply.json()
    except ValueError:
        raise Unanswered(f"{reply}, which is not the JSON that was expected. Check the 'url' and 'auth'.") from None


def answer_of(reply: Reply, results: Results, size: int, keys: Sequence[Sequence[str | None]] = ()) -> Answer:
    """`keys` are each row's values for `results.match`."""
    found = [one for one in matches(content_of(reply), results.records) if not isinstance(one, Exception)]
    if not found:
        raise Unanswered(f"{reply}, with no answers under '{results.records}'. Check 'results'.")
    if results.match:
        answers = _by_key(found, list(results.match), [tuple(key) for key in keys])
    elif len(found) == size:
        answers = dict(enumerate(found))
    else:
        raise Unanswered(
            f"{reply}: {plural(len(found), 'answer')} to {plural(size, 'record')}. Give 'results' a 'match'."
        )
    outcomes: Outcomes = {}
    for row in range(size):
        missing = (Outcome.UNKNOWN, "the reply has no answer for this record")
        if outcome := verdict_on(answers[row], results) if answers.get(row) is not None else missing:
            outcomes[row] = outcome
    return Answer(outcomes, lambda row: storable(json.dumps(answers.get(row), default=python_text)))


def verdict_on(answer: Any, results: Results) -> Verdict:
    reason = _reason(answer, results.error) if results.error else None
    rejected = (Outcome.REJECTED, reason or _shown(answer))
    if not results.ok:
        return rejected if reason or answer is False else None
    ((path, good),) = results.ok.items()
    said = text_at(answer, path)
    if good is not None and said is not None:
        return None if said in good else rejected
    if (said or "").casefold() in _YES:
        return None
    if (said or "").casefold() in _NO or (reason and said is None):
        return rejected
    advice = f"lacks '{path}'" if said is None else f"has no true or false in '{path}'; list the good values under 'ok'"
    return Outcome.UNKNOWN, f"the answer {advice}: {_shown(answer)}"


def text_at(value: Any, path: str) -> str | None:
    found = matches(value, path)
    if not found or isinstance(found[0], Exception):
        return None
    return python_text(found[0] if len(found) == 1 else found)


def value_in(reply: str, path: str) -> str | None:
    try:
        return text_at(json.loads(reply, parse_float=str), path)
    except (ValueError, RecursionError):
        return None


def storable(text: str) -> str:
    """Without the credentials that a server may echo. A short one could be part of a value that is written back."""
    return redact(text, short_ones=False)


def _by_key(found: list[Any], paths: list[str], keys: list[tuple[str | None, ...]]) -> dict[int, Any]:
    """Rows that share their values get their answers in order, if there are just as many."""
    answers, rows = defaultdict(list), Counter(keys)
    for one in found:
        answers[tuple(text_at(one, path) for path in paths)].append(one)
    turns = {key: iter(answers[key]) for key, count in rows.items() if len(answers[key]) == count}
    return {row: next(turns[key]) for row, key in enumerate(keys) if key in turns}


def _reason(answer: Any, path: str) -> str | None:
    found = [one for one in matches(answer, path) if one]
    if any(isinstance(one, Exception) for one in found):  # the path leads through a list that is not empty
        return _shown(answer)
    return "; ".join(_shown(one) for one in found[:10]) or None


def _shown(value: Any) -> str:
    return excerpt((python_text(value) or "").encode(errors="replace"), 500)

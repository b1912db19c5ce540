"""Works out from the triggers' texts which tables they may remove rows from, where no counter tells."""

import re
from abc import ABC, abstractmethod
from collections.abc import Iterable, Mapping

from ...definitions.sql_syntax import Syntax, code_of
from .database import TableName
from .uncounted import UncountedTables

Cascading = Mapping[TableName, set[TableName]]  # by table, those that a delete from it cascades to

_EVENT = re.compile(r"(?i)(?:\b(?:AFTER|BEFORE|FOR|OF|OR)\s+|,\s*)DELETE\b")  # in a trigger's heading
_REMOVES = re.compile(r"(?i)\bDELETE\b|\b(?:REPLACE|TRUNCATE)\b(?!\s*\()")
_RUNS_TEXT = re.compile(r"(?i)\bsp_executesql\b|\bEXEC(?:UTE)?\s*(?:\(|IMMEDIATE\b|format\b)")
_SCHEMA_OF_WRITE = re.compile(r"(?i)\b(?:DELETE\s+FROM|CALL)\s+`?([\w$ -]+?)`?\.")


class TriggerTexts(UncountedTables, ABC):
    """Follows the texts from the written tables on. Where the role may not read one, any table may be reached."""

    def __init__(self, syntax: Syntax, schemas: set[str], names: set[str]) -> None:
        self._schemas = schemas  # that are in question
        self._removing: list[str] = []  # the statements that remove rows
        self._views: list[str] = []
        self._has_hidden_text = False
        self._follow(syntax, names)

    @abstractmethod
    def _definitions(self, names: set[str]) -> Iterable[tuple[bool, str, str | None]]:
        """What runs when a statement has these names: whether it is a view, its schema, and its text if shown."""

    @property
    def _is_known(self) -> bool:
        """Whether the texts account for a trigger's deletes. MySQL does not even list a trigger that it hides."""
        return bool(self._removing) and not self._has_hidden_text

    def _follow(self, syntax: Syntax, names: set[str]) -> None:
        """Takes in the definitions that these names lead to, and those that they name in turn."""
        asked: set[str] = set()
        while not names <= asked:
            asked = set(names)
            self._removing = []
            self._views = []
            for is_view, schema, text in self._definitions(asked):
                code = _EVENT.sub(" ", _code_with_names(text or "", syntax))
                self._has_hidden_text |= not text or _RUNS_TEXT.search(code) is not None
                self._schemas |= {schema, *_SCHEMA_OF_WRITE.findall(code)}
                names |= names_in([code])
                if is_view:
                    self._views.append(code)
                else:
                    self._removing += [statement for statement in code.split(";") if _REMOVES.search(statement)]

    def _within_reach(self, tables: Iterable[TableName], cascading: Cascading) -> set[TableName]:
        """Those of the tables that a trigger may remove rows from, and those that this cascades to."""
        if self._is_known:
            tables = named(tables, names_in([*self._removing, *self._views]))
        return with_cascades(tables, cascading)


def named(tables: Iterable[TableName], names: Iterable[str]) -> set[TableName]:
    """The tables that have one of these names, in any case."""
    lowered = {name.lower() for name in names}
    return {(schema, name) for schema, name in tables if name.lower() in lowered}


def with_cascades(tables: Iterable[TableName], cascading: Cascading) -> set[TableName]:
    """The tables, and all that a delete from them spreads to."""
    reached = set(tables)
    waiting = list(reached)
    while waiting:
        found = cascading.get(waiting.pop(), set()) - reached
        reached |= found
        waiting += found
    return reached


def names_in(texts: Iterable[str]) -> set[str]:
    """Whatever may be a name."""
    names = set()
    for text in texts:
        for pattern in (r"[\w$]+", r"`([^`]+)`", r'"([^"]+)"', r"\[([^\]]+)\]"):
            names.update(re.findall(pattern, text))
    return names


def _code_with_names(text: str, syntax: Syntax) -> str:
    """The text without its comments and literals. Quoted names stay."""

    def unmasked(quoted: re.Match[str]) -> str:
        original = text[quoted.start() : quoted.end()]
        return original if original[0] in '`"[' else " "

    return re.sub("'+", unmasked, code_of(text, syntax))

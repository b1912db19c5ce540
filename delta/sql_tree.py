"""Parses DuckDB SQL, and rewrites it so that text is never loosely taken for a number or a date."""

import json
import re
from collections.abc import Callable, Collection, Iterator
from dataclasses import dataclass
from functools import cache
from typing import Any

import duckdb

from ..definitions.errors import SynclineError
from ..definitions.placeholders import substitute

Node = dict[str, Any]

SANDBOX = {
    "enable_external_access": False,
    "autoinstall_known_extensions": False,
    "autoload_known_extensions": False,
    "python_enable_replacements": False,
    "temp_directory": "",
}

_NUMBER = r"\s*[+-]?([0-9]+(\.[0-9]{0,9}0*)?|\.[0-9]{1,9}0*)\s*"
_WHOLE = r"\s*[+-]?[0-9]+(\.0*)?\s*"
_DAY = "[0-9]{4}-[0-9]{2}-[0-9]{2}"
_MOMENT = _DAY + r"([T ][0-9]{2}:[0-9]{2}(:[0-9]{2}(\.[0-9]{1,6})?)?)?"
_ZONED = _DAY + r"[T ][0-9:.]+(Z|[+-][0-9:]+)"


def _strict(pattern: str, type: str) -> str:
    # A failing cast, unlike error(), can be caught row by row with TRY.
    return f"CAST(CASE WHEN regexp_full_match(x, '{pattern}') THEN trim(x) ELSE '?' || x END AS {type})"


# DuckDB picks each overload by the operands' types, so only text is touched.
MACROS = f"""
CREATE MACRO syncline_number(x VARCHAR) AS {_strict(_NUMBER, "DECIMAL(38, 9)")}, (x) AS x;
CREATE MACRO syncline_whole(x VARCHAR) AS {_strict(_WHOLE, "DECIMAL(38, 0)")}, (x) AS x;
CREATE MACRO syncline_moment(x VARCHAR) AS {_strict(_MOMENT, "TIMESTAMP")}, (x) AS x;
CREATE MACRO syncline_zoned(x VARCHAR) AS {_strict(_ZONED, "TIMESTAMPTZ")}, (x) AS x;
CREATE MACRO syncline_like
    (x VARCHAR, other VARCHAR) AS x,
    (x VARCHAR, other HUGEINT) AS syncline_number(x),
    (x VARCHAR, other DOUBLE) AS syncline_number(x),
    (x VARCHAR, other TIMESTAMP) AS syncline_moment(x),
    (x VARCHAR, other TIMESTAMPTZ) AS syncline_zoned(x),
    (x, other) AS x;
"""

_ARITHMETIC = {
    "+",
    "-",
    "*",
    "/",
    "//",
    "%",
    "**",
    "^",
    "abs",
    "round",
    "floor",
    "ceil",
    "sign",
    "sum",
    "avg",
}
_ALIKE_ARGUMENTS = {"nullif", "ifnull", "greatest", "least"}
_ALIKE_CHILDREN = {"COMPARE_IN", "COMPARE_NOT_IN", "OPERATOR_COALESCE"}
_ON_TEXT = {"||", "concat", "concat_ws"}
_ON_DATES = {"year", "month", "day", "dayofweek", "strftime"}
_BEFORE_CAST = {
    "syncline_whole": r"U?(TINY|SMALL|BIG|HUGE)?INT(EGER)?[0-9]*",
    "syncline_number": "DECIMAL|NUMERIC",
    "syncline_moment": "DATE|DATETIME|TIMESTAMP",
}


class ExpressionError(SynclineError):
    pass


def first_line(error: Exception) -> str:
    return re.sub(r"^\w+( \w+)? Error: ", "", str(error).partition("\n")[0])


def variable(name: str) -> str:
    """Where the value of `:name` is kept. DuckDB's own names ignore case."""
    return "v" + name.encode().hex()


@cache
def _parser() -> duckdb.DuckDBPyConnection:
    return duckdb.connect(config={**SANDBOX, "threads": 1})


def _call(function: str, text: str) -> str:
    with _parser().cursor() as cursor:
        return cursor.execute(f"SELECT {function}", [text]).fetchall()[0][0]


@dataclass(frozen=True)
class Select:
    """One parsed SELECT statement."""

    tree: str

    @classmethod
    def parse(cls, sql: str) -> "Select":
        bound = substitute(sql, lambda name: f"getvariable('{variable(name)}')")
        tree = _call("json_serialize_sql(?::VARCHAR)", bound)
        if (parsed := json.loads(tree))["error"]:
            raise ExpressionError(parsed["error_message"].partition("\n")[0])
        if len(parsed["statements"]) != 1:
            raise ExpressionError("it must be a single expression or query")
        return cls(tree)

    @classmethod
    def of_expression(cls, expression: str) -> "Select":
        parsed = cls.parse(f"SELECT ({expression}\n) AS result FROM source")
        for node in _nodes(json.loads(parsed.tree)):
            if node["class"] == "WINDOW" or (node["class"] == "SUBQUERY" and "source" in json.dumps(node)):
                raise ExpressionError("it may look at one row only; use the source's `query` to combine rows")
        return parsed

    def column_names(self) -> list[str]:
        names = (node["column_names"][-1] for node in _nodes(json.loads(self.tree)) if _is_column(node))
        return list(dict.fromkeys(names))

    def strict_sql(self, untyped: Collection[str], numbers_as_text: Collection[str]) -> str:
        """The statement with its text operands typed. Both collections hold lower-case column names."""
        tree = _Rewriter(untyped, numbers_as_text).rewrite(json.loads(self.tree))
        return _call("json_deserialize_sql(?::JSON)", json.dumps(tree))


def _nodes(tree: Any) -> Iterator[Node]:
    if isinstance(tree, dict) and "class" in tree:
        yield tree
    for child in tree.values() if isinstance(tree, dict) else tree if isinstance(tree, list) else ():
        yield from _nodes(child)


def _is_column(node: Node, names: Collection[str] | None = None) -> bool:
    return node["class"] == "COLUMN_REF" and (names is None or node["column_names"][-1].lower() in names)


@cache
def _call_template(function: str) -> str:
    return json.dumps(json.loads(Select.parse(f"SELECT {function}(1)").tree)["statements"][0]["node"]["select_list"][0])


def _wrapped(function: str, *operands: Node) -> Node:
    if operands[0]["class"] == "CONSTANT":
        return operands[0]
    call = json.loads(_call_template(function))
    call["arguments"] = [call["arguments"][0] | {"expression": operand} for operand in operands]
    return call


@dataclass(frozen=True)
class _Rewriter:
    untyped: Collection[str]
    numbers_as_text: Collection[str]

    def rewrite(self, tree: Any, as_text: bool = False) -> Any:
        if isinstance(tree, list):
            return [self.rewrite(child, as_text) for child in tree]
        if not isinstance(tree, dict):
            return tree
        if "class" in tree:
            if _is_column(tree):
                is_number = _is_column(tree, self.numbers_as_text) and not as_text
                return _wrapped("syncline_number", tree) if is_number else tree
            as_text = tree.get("function_name") in _ON_TEXT
        node = {key: self.rewrite(child, as_text) for key, child in tree.items()}
        if "class" in node:
            self._type_operands(node)
        return node

    def _type_operands(self, node: Node) -> None:
        function = node.get("function_name", "").lower()
        arguments = [(argument, "expression") for argument in node.get("arguments") or ()]
        if function in _ARITHMETIC:
            _each(arguments, lambda operand: _wrapped("syncline_number", operand))
        elif function in _ON_DATES:
            _each(arguments[:1], lambda operand: _wrapped("syncline_moment", operand))
        elif function in _ALIKE_ARGUMENTS:
            self._make_alike(arguments, ordered=function in ("greatest", "least"))
        elif node["type"] in _ALIKE_CHILDREN:
            self._make_alike([(node["children"], n) for n in range(len(node["children"]))], ordered=False)
        elif node["class"] == "COMPARISON":
            self._make_alike([(node, "left"), (node, "right")], ordered="THAN" in node["type"])
        elif node["class"] == "BETWEEN":
            self._make_alike([(node, "input"), (node, "lower"), (node, "upper")], ordered=True)
        elif node["class"] == "CAST" and not node["try_cast"]:
            for macro, types in _BEFORE_CAST.items():
                if re.fullmatch(types, node["type_expr"]["type_name"].upper()):
                    node["child"] = _wrapped(macro, node["child"])

    def _make_alike(self, places: list[tuple[Any, Any]], ordered: bool) -> None:
        operands = [holder[key] for holder, key in places]
        if ordered and all(_is_column(operand, self.untyped) for operand in operands):
            names = " and ".join(operand["column_names"][-1] for operand in operands)
            raise ExpressionError(f"{names} have no type, and would be compared as text; declare them in `types`")
        # A constant says most surely what the others are meant to be.
        known = [operand for operand in operands if operand.get("literal", {}).get("kind") != "NULL_LITERAL"]
        known.sort(key=lambda operand: operand["class"] != "CONSTANT")
        for holder, key in places:
            if other := next((operand for operand in known if operand is not holder[key]), None):
                holder[key] = _wrapped("syncline_like", holder[key], other)


def _each(places: list[tuple[Any, Any]], change: Callable[[Node], Node]) -> None:
    for holder, key in places:
        holder[key] = change(holder[key])

"""Rewrites parsed SQL so that text is never loosely taken for a number or a date."""

import json
import re
from collections.abc import Mapping
from dataclasses import dataclass
from datetime import datetime
from functools import cache
from typing import Any

from ..definitions.column_types import ColumnType
from ..definitions.parameters import Numeral
from .sql_macros import MOMENT
from .sql_tree import ExpressionError, Node, Select, is_column, nodes, variable

Slot = tuple[Any, Any]  # a node's holder, and its key there
SourceTypes = Mapping[str, ColumnType | None]  # None: text that nobody gave a type

_ARITHMETIC = {"+", "-", "*", "/", "%", "**", "^", "abs", "round", "floor", "ceil", "sign", "sum", "avg"}
_IN = {"COMPARE_IN", "COMPARE_NOT_IN"}
_ON_TEXTS = {"||", "concat", "concat_ws", "~~", "!~~", "~~*", "starts_with", "ends_with", "replace"}
_ON_ONE_TEXT = {"upper", "lower", "trim", "lpad", "rpad", "left", "right", "substr", "substring", "length"}
_ON_DATES = {"year", "month", "day", "dayofweek", "strftime"}
_RANKED_ARGUMENT = {"min": 0, "max": 0, "median": 0, "arg_min": 1, "arg_max": 1, "min_by": 1, "max_by": 1}
_BEFORE_CAST = {
    "syncline_whole": r"U?(TINY|SMALL|BIG|HUGE)?INT(EGER)?[0-9]*",
    "syncline_number": "DECIMAL|NUMERIC",
    "syncline_moment": "DATE|DATETIME|TIMESTAMP",
    "syncline_zoned": "TIMESTAMPTZ|TIMESTAMP WITH TIME ZONE",
}


def strict_sql(select: Select, types: SourceTypes, values: Mapping[str, Any]) -> str:
    """The statement with its text operands typed. `types` goes by lower-case column names."""
    variables = {variable(name): value for name, value in values.items()}
    return Select(json.dumps(_Rewriter(types, variables).rewrite(json.loads(select.tree)))).sql()


def _literal(node: Node) -> str | None:
    return node["literal"]["kind"] if node["class"] == "CONSTANT" else None


def _has_type(node: Node) -> bool:
    return _literal(node) != "NULL_LITERAL" and node.get("function_name") != "error"


@cache
def _template(expression: str) -> str:
    return json.dumps(json.loads(Select.parse(f"SELECT {expression}").tree)["statements"][0]["node"]["select_list"][0])


def _wrapped(function: str, *operands: Node) -> Node:
    call = json.loads(_template(f"{function}(1)"))
    call["arguments"] = [call["arguments"][0] | {"expression": operand | {"alias": ""}} for operand in operands]
    return call | {"alias": operands[0]["alias"]}


def _wrap(function: str, slots: list[Slot], *others: Node) -> None:
    """DuckDB types constants by their surroundings. Arithmetic is no text, and nested macros bind ever slower."""
    for holder, key in slots:
        if not _literal(holder[key]) and holder[key].get("function_name") not in _ARITHMETIC:
            holder[key] = _wrapped(function, holder[key], *others)


def _as_one_case(node: Node) -> Node:
    """A chain of IFs or CASEs as one CASE, since each level of nesting would treble the time to bind it."""
    if node.get("function_name") == "if" and len(node["arguments"]) == 3:
        when, then, otherwise = (argument["expression"] for argument in node["arguments"])
        parts = {"case_checks": [{"when_expr": when, "then_expr": then}], "else_expr": otherwise}
        node = json.loads(_template("CASE WHEN 1 THEN 1 END")) | parts | {"alias": node["alias"]}
    if node.get("class") == "CASE" and (rest := _as_one_case(node["else_expr"]))["class"] == "CASE":
        return node | {"case_checks": node["case_checks"] + rest["case_checks"], "else_expr": rest["else_expr"]}
    return node


def _is_moment(text: str) -> bool:
    try:
        return bool(re.fullmatch(MOMENT, text) and datetime.fromisoformat(text))
    except ValueError:
        return False


def _untyped_error(columns: list[Node]) -> ExpressionError:
    names = " and ".join(column["column_names"][-1] for column in columns)
    return ExpressionError(f"{names} would be compared as text, where 9 is more than 10. Declare a type in `types`.")


@dataclass(frozen=True)
class _Rewriter:
    types: SourceTypes
    variables: Mapping[str, Any]

    def rewrite(self, tree: Any) -> Any:
        if isinstance(tree, list):
            return [self.rewrite(child) for child in tree]
        if not isinstance(tree, dict):
            return tree
        if "class" in tree and is_column(tree):
            return _wrapped("syncline_number", tree) if self._is_loose_number(tree) else tree
        if "class" in tree and self._variable(tree, "") is None:
            return json.loads(_template("NULL")) | {"alias": tree["alias"]}  # as a variable, it would be a number
        for column in filter(self._is_loose_number, tree.get("select_list", ())):
            column["alias"] = column["alias"] or column["column_names"][-1]
        tree = _as_one_case(tree)
        self._check_order(tree)
        node = {key: self.rewrite(child) for key, child in tree.items()}
        if "class" in node:
            self._type_operands(node)
        return node

    def _type(self, node: Node) -> ColumnType | None:
        return self.types.get(node["column_names"][-1].lower()) if is_column(node) else None

    def _is_untyped(self, node: Node) -> bool:
        return is_column(node) and node["column_names"][-1].lower() in self.types and not self._type(node)

    def _is_loose_number(self, node: Node) -> bool:
        return bool((type := self._type(node)) and type.is_loose_number)

    def _variable(self, node: Node, otherwise: Any = None) -> Any:
        if node.get("function_name") != "getvariable" or not node["arguments"]:
            return otherwise
        return self.variables.get(node["arguments"][0]["expression"].get("literal", {}).get("text"), otherwise)

    def _fixed_text(self, node: Node) -> str | None:
        value = node["literal"]["text"] if _literal(node) == "STRING" else self._variable(node)
        return value if isinstance(value, str) and not isinstance(value, Numeral) else None

    def _check_order(self, tree: Node) -> None:
        """A query's own order matters only where it picks rows."""
        modifiers = tree.get("modifiers", [])
        orders = [order for modifier in modifiers if modifiers[1:] for order in modifier.get("orders", ())]
        if "class" in tree:
            orders += [*tree.get("orders", ()), *tree.get("order_bys", {}).get("orders", ())]
            position = _RANKED_ARGUMENT.get(tree.get("function_name", "").lower())
            if position is not None:
                orders += tree["arguments"][position : position + 1]
        untyped = [order["expression"] for order in orders if self._is_untyped(order["expression"])]
        if untyped:
            raise _untyped_error(untyped)

    def _type_operands(self, node: Node) -> None:
        function = node.get("function_name", "").lower()
        arguments = [(argument, "expression") for argument in node.get("arguments") or ()]
        children = [(node["children"], n) for n in range(len(node.get("children") or ()))]
        if function in _ARITHMETIC:
            _wrap("syncline_number", arguments)
            for holder, key in arguments:
                if function == "*" and self._typed_factors(holder[key]) > 1:
                    holder[key] = _wrapped("syncline_factor", holder[key])
        elif function == "//":
            _wrap("syncline_whole", arguments)
        elif function in _ON_DATES:
            _wrap("syncline_moment", arguments[:1])
        elif function in _ON_TEXTS or function in _ON_ONE_TEXT:
            self._keep_as_text(arguments if function in _ON_TEXTS else arguments[:1])
        elif function in ("greatest", "least"):
            self._compare(arguments, ordered=True)
        elif function in ("nullif", "ifnull"):
            self._make_alike(arguments)
        elif node["type"] == "OPERATOR_COALESCE":
            self._make_alike(children)
        elif node["class"] == "CASE":
            self._make_alike([*((check, "then_expr") for check in node["case_checks"]), (node, "else_expr")])
        elif node["type"] in _IN:
            self._compare(children, ordered=False)
        elif node["class"] == "COMPARISON":
            self._compare([(node, "left"), (node, "right")], ordered="THAN" in node["type"])
        elif node["class"] == "BETWEEN":
            self._compare([(node, "input"), (node, "lower"), (node, "upper")], ordered=True)
        elif node["class"] == "CAST":
            self._type_before_cast(node)

    def _typed_factors(self, node: Node) -> int:
        """How many typed texts are multiplied in it, each bringing its places."""
        if is_column(node):
            return self._is_untyped(node) or self._is_loose_number(node)
        function = node.get("function_name")
        if function in _ARITHMETIC:
            counts = [self._typed_factors(argument["expression"]) for argument in node["arguments"]]
            return sum(counts) if function == "*" else max(counts, default=0)
        return any(self._typed_factors(inner) for inner in nodes(node) if is_column(inner))

    def _type_before_cast(self, node: Node) -> None:
        for macro, types in _BEFORE_CAST.items():
            if not re.fullmatch(types, node["type_expr"]["type_name"].upper()):
                continue
            if not node["try_cast"]:
                _wrap(macro, [(node, "child")])
            elif is_column(node["child"]):
                node["child"] = _wrapped("syncline_try", _wrapped(macro, node["child"]))

    def _keep_as_text(self, slots: list[Slot]) -> None:
        for holder, key in slots:
            if isinstance(value := self._variable(holder[key]), Numeral):
                holder[key] = json.loads(_template(f"'{value}'"))
            elif holder[key].get("function_name") == "syncline_number":
                holder[key] = holder[key]["arguments"][0]["expression"]

    def _compare(self, slots: list[Slot], ordered: bool) -> None:
        operands = [holder[key] for holder, key in slots]
        untyped = list(filter(self._is_untyped, operands))
        texts = [text for text in map(self._fixed_text, operands) if text is not None]
        if untyped and texts and all(map(_is_moment, texts)):
            for holder, key in slots:
                holder[key] = _wrapped("syncline_moment", holder[key])
            return
        is_word = any(text[:1].isalpha() or not text for text in texts)
        if ordered and untyped and not is_word and len(untyped) + len(texts) == len(operands):
            raise _untyped_error(untyped)
        self._make_alike(slots)

    def _make_alike(self, slots: list[Slot]) -> None:
        if any((type := self._type(holder[key])) and type.kind == "text" for holder, key in slots):
            self._keep_as_text([(holder, key) for holder, key in slots if self._variable(holder[key])])
        slots = [(holder, key) for holder, key in slots if _has_type(holder[key])]
        # A constant says most surely what the others are meant to be.
        known = sorted((holder[key] for holder, key in slots), key=lambda operand: not _literal(operand))
        for holder, key in slots:
            other = next((operand for operand in known if operand is not holder[key]), None)
            if other:
                _wrap("syncline_like", [(holder, key)], other)

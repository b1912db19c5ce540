"""Reads paths from all the records of a batch at once: a stylesheet prints them, and Arrow splits the print."""

import re
from collections.abc import Mapping, Sequence
from secrets import token_hex
from typing import Any

import numpy as np
import pyarrow as pa

from ....definitions.errors import SynclineError
from ....delta.arrays import Positions, mask, numbers, pc, take, without
from ..paths import Columns, child_lists, with_marks
from .names import LETTER, NAME, Names
from .parsing import etree
from .paths import XmlPath, namespaces

_XSL = "http://www.w3.org/1999/XSL/Transform"
_CHILD_OF_ANCESTOR = re.compile(
    rf""""[^"]*"|'[^']*'|(?:^|(?<=[(\[,|=]))\s*(?P<ancestor>(?:\.\./)*\.\.|/{NAME})/(?P<child>{NAME})(?!{LETTER}|\s*[:(])"""
)
_DOUBTED = "lies outside the record, and may be in the part of the file that is cut off"


class Selector:
    """Reads `paths` from each record or, given `children`, from each match of that path in each record."""

    def __init__(
        self, records: str, paths: Sequence[XmlPath], children: XmlPath | None = None, names: Names | None = None
    ) -> None:
        self._paths = paths
        self._children = children
        self._indexes = set[str]()
        self._names = names or Names()
        # Two of Unicode's noncharacters, with a suffix that no file can foresee.
        self._cell, self._match = (mark + token_hex(3) for mark in "\ufdd0\ufdd1")
        prefixes = {prefix for path in [*paths, children] if path for prefix in path.prefixes}
        prefixes |= {step.partition(":")[0] for step in records.replace("::", "/").split("/") if ":" in step}
        self._namespaces = namespaces(prefixes)
        self._records = self._names.widened(records, prefers_own=False)
        sheet = etree.Element(f"{{{_XSL}}}stylesheet", version="1.0", nsmap={None: _XSL} | self._namespaces)
        _add(sheet, "output", method="text", encoding="utf-8")
        row = _add(_add(sheet, "template", match="/"), "for-each", select=self._records)
        if children:
            row = _add(row, "for-each", select=self._names.widened(children.text))
        for path in paths:
            if path.selects_nodes:
                _add(each := _add(row, "for-each", select=self._indexed(path, sheet)), "value-of", select=".")
            else:
                _add(each := row, "value-of", select=self._indexed(path, sheet))
            _add(each, "text").text = self._match
            _add(row, "text").text = self._cell + self._match
        self._print = etree.XSLT(sheet, access_control=etree.XSLTAccessControl.DENY_ALL)

    def _indexed(self, path: XmlPath, sheet: Any) -> str:
        """Takes ../Header from an index. To search for it among the records, once for each, would be quadratic."""

        def from_index(found: re.Match[str]) -> str:
            child = found["child"]
            if not child:
                return found[0]
            if child not in self._indexes:
                self._indexes.add(child)
                _add(sheet, "key", name=child, match=self._names.widened(child), use="generate-id(..)")
            return f"key('{child}', generate-id({found['ancestor']}))"

        return self._names.widened(_CHILD_OF_ANCESTOR.sub(from_index, path.text))

    def columns(self, root: Any, nulls: Sequence[str], is_cut: bool) -> Columns:
        try:
            printed = pa.array([bytes(self._print(root))], pa.large_binary()).view(pa.large_string())
        except etree.XSLTApplyError:
            texts = ", ".join(f"'{path.text}'" for path in self._paths)
            raise SynclineError(f"One of the paths {texts} gives a function the wrong arguments. Correct it.") from None
        texts = pc.split_pattern(printed, self._match).values.cast(pa.string())
        offsets = np.append(0, np.flatnonzero(mask(pc.equal(texts, self._cell))) + 1)
        is_empty = numbers(pc.binary_length(texts)) == 0
        columns: Columns = {}
        for number, path in enumerate(self._paths):
            firsts = offsets[number : -1 : len(self._paths)]
            counts = offsets[number + 1 :: len(self._paths)] - firsts - 1
            several = np.flatnonzero(counts > 1).tolist()
            flaws = {row: f"has {counts[row]} matches; choose one, as with [1], or use `children`" for row in several}
            missing = counts == 0
            if is_cut and path.climb:
                flaws |= dict.fromkeys(np.flatnonzero(missing | (not path.selects_nodes)).tolist(), _DOUBTED)
            values = take(texts, np.where((counts == 0) | is_empty[firsts], -1, firsts))
            columns |= with_marks(path.text, without(values, nulls), missing, flaws)
        return columns

    def lists(self, root: Any, lines: Mapping[Any, int], own: Positions, nulls: Sequence[str], is_cut: bool) -> Columns:
        """The column of children. `lines` are by element, and `own` are those of the records."""
        assert self._children
        path = self._children
        columns = self.columns(root, nulls, is_cut)
        find = etree.XPath(self._names.widened(path.text), namespaces=self._namespaces)
        try:
            found = [find(record) for record in root.xpath(self._records, namespaces=self._namespaces)]
        except etree.XPathError:
            raise SynclineError(f"The path '{path.text}' gives a function the wrong arguments. Correct it.") from None
        counts = np.fromiter(map(len, found), np.int64, len(found))
        starts = np.array([lines.get(match, 0) for matches in found for match in matches], np.int64)
        children = child_lists(counts, columns, np.where(starts > 0, starts, np.repeat(own, counts)))
        flaws = dict.fromkeys(range(len(counts)), _DOUBTED) if is_cut and path.climb else {}
        return with_marks(path.text, children, counts == 0, flaws)


def _add(parent: Any, instruction: str, **attributes: str) -> Any:
    return etree.SubElement(parent, f"{{{_XSL}}}{instruction}", attributes)

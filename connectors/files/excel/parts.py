"""What an xlsx file says about its cells and the library does not tell: merges, formats and unsaved results.

Each part is searched once, as bytes. A sheet is parsed only if that search found a reason to.
"""

import posixpath
import re
import zipfile
from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import cached_property
from typing import IO
from xml.etree import ElementTree

_PIECE_BYTES = 1 << 20
_OVERLAP_BYTES = 1 << 14  # more than the longest formula
_MERGE = re.compile(rb"""mergeCell ref=["']([A-Z]{1,3}[0-9]{1,7}):([A-Z]{1,3}[0-9]{1,7})""")
_WITHOUT_RESULT = re.compile(rb"f>(?<=[/:]f>)(?!<v>[^<])")
_PADDING_FORMAT = re.compile(r"(?:\[\$-\w+\])?(0[-0\\ ]*0)(?:;.*)?")  # such as 00000, or 00000\-0000

Cell = tuple[int, int]  # row and column, from 0
Range = tuple[Cell, Cell]  # its first and last cell


@dataclass
class _Findings:
    """What the search of one part turned up."""

    merges: set[Range] = field(default_factory=set)
    lacks_result: bool = False
    has_zero_result: bool = False


@dataclass(frozen=True)
class Particulars:
    """The cells of a sheet whose stored value is not what the sheet shows."""

    uncalculated: list[Cell] = field(default_factory=list)
    digits: dict[Cell, int] = field(default_factory=dict)  # to which its format pads a number with zeros


class Package:
    """The zip file of a workbook."""

    def __init__(self, archive: zipfile.ZipFile) -> None:
        """Reads each part to its end, where its size and checksum are checked."""
        self._archive = archive
        self._findings: dict[str, _Findings] = {}
        for part in archive.namelist():
            with archive.open(part) as content:
                if "worksheets/" in part and part.endswith(".xml"):
                    self._findings[part] = _search(content)
                while content.read(_PIECE_BYTES):
                    pass
        self.is_xlsx = "xl/workbook.xml" in archive.namelist()
        self.has_tables = self.is_xlsx and any(re.fullmatch(r"xl/tables/.*\.xml", part) for part in archive.namelist())

    def merges(self, sheet: str) -> list[Range]:
        if not any(findings.merges for findings in self._findings.values()):
            return []
        return sorted(self._findings.get(self._parts.get(sheet, ""), _Findings()).merges)

    def particulars(self, sheet: str) -> Particulars:
        found = Particulars()
        if not self._digits and not any(one.lacks_result or one.has_zero_result for one in self._findings.values()):
            return found
        part = self._parts.get(sheet, "")
        findings = self._findings.get(part, _Findings())
        may_have_placeholders = findings.has_zero_result and self._awaits_calculation
        if not part or not (self._digits or findings.lacks_result or may_have_placeholders):
            return found
        results: dict[Cell, str] = {}
        for cell, element in self._cells(part):
            if element.get("s", "0") in self._digits:
                found.digits[cell] = self._digits[element.get("s", "0")]
            if element.find("{*}f") is None:
                continue
            result = element.findtext("{*}v")
            if result or (result == "" and element.get("t") == "str"):
                results[cell] = result
            elif element.find("{*}is") is None:
                found.uncalculated.append(cell)
        # A program that cannot calculate may save 0 for every formula, and leave the rest to Excel.
        if may_have_placeholders and set(results.values()) == {"0"}:
            found.uncalculated.extend(results)
        return found

    @cached_property
    def _parts(self) -> dict[str, str]:
        """By each sheet's name, the part that holds it."""
        relations = self._parsed("xl/_rels/workbook.xml.rels")
        targets = {relation.get("Id"): relation.get("Target", "") for relation in relations}
        parts = {}
        for sheet in self._parsed("xl/workbook.xml").iterfind("{*}sheets/{*}sheet"):
            relation = next((value for key, value in sheet.items() if key.endswith("}id")), None)
            parts[sheet.get("name", "")] = posixpath.normpath(posixpath.join("/xl", targets.get(relation, "")))[1:]
        return parts

    @cached_property
    def _awaits_calculation(self) -> bool:
        settings = self._parsed("xl/workbook.xml").find("{*}calcPr")
        return settings is not None and settings.get("fullCalcOnLoad") in ("1", "true")

    @cached_property
    def _digits(self) -> dict[str, int]:
        """By the number of each style that pads with zeros, how many digits it shows."""
        if "xl/styles.xml" not in self._archive.namelist():
            return {}
        if not re.search(rb"""formatCode=["'](\[\$-\w+\])?0[-\\ ]*0""", self._archive.read("xl/styles.xml")):
            return {}
        styles = self._parsed("xl/styles.xml")
        by_format = {}
        for number_format in styles.iterfind("{*}numFmts/{*}numFmt"):
            padding = _PADDING_FORMAT.fullmatch(number_format.get("formatCode", ""))
            if padding:
                by_format[number_format.get("numFmtId")] = padding[1].count("0")
        formats = [style.get("numFmtId") for style in styles.iterfind("{*}cellXfs/{*}xf")]
        return {str(number): by_format[one] for number, one in enumerate(formats) if one in by_format}

    def _parsed(self, part: str) -> ElementTree.Element:
        return ElementTree.fromstring(self._archive.read(part))

    def _cells(self, part: str) -> Iterator[tuple[Cell, ElementTree.Element]]:
        """A row or a cell without a reference follows the one before it."""
        row = -1
        with self._archive.open(part) as content:
            for _, element in ElementTree.iterparse(content):
                if element.tag.rpartition("}")[2] != "row":
                    continue
                row = int(element.get("r", row + 2)) - 1
                column = -1
                for child in element.iterfind("{*}c"):
                    row, column = _cell(child.attrib["r"]) if "r" in child.attrib else (row, column + 1)
                    yield (row, column), child
                element.clear()


def reference(cell: Cell) -> str:
    """Such as B7."""
    row, column = cell
    letters = ""
    column += 1
    while column:
        column, letter = divmod(column - 1, 26)
        letters = chr(ord("A") + letter) + letters
    return f"{letters}{row + 1}"


def _cell(reference: str) -> Cell:
    letters = reference.rstrip("0123456789")
    column = 0
    for letter in letters.upper():
        column = column * 26 + ord(letter) - ord("A") + 1
    return int(reference[len(letters) :]) - 1, column - 1


def _search(content: IO[bytes]) -> _Findings:
    findings = _Findings()
    piece = b""
    is_last = False
    while not is_last:
        more = content.read(_PIECE_BYTES)
        is_last = len(more) < _PIECE_BYTES
        carried = piece[-_OVERLAP_BYTES:]
        piece = carried + more
        if _holds(piece, b"geCell "):
            # A reference at the very end may be cut. The next piece has it whole.
            whole = (found for found in _MERGE.finditer(piece) if found.end() < len(piece))
            findings.merges.update((_cell(found[1].decode()), _cell(found[2].decode())) for found in whole)
        if _holds(piece, b"f>"):
            findings.has_zero_result |= b"f><v>0<" in piece
            findings.lacks_result |= _lacks_result(piece, max(len(carried) - 16, 0), is_last)
    return findings


def _holds(piece: bytes, word: bytes) -> bool:
    """The word's first letter is rare among cells, and a search for one byte is many times faster."""
    first = piece.find(word[:1])
    return first >= 0 and piece.find(word, first, piece.rfind(word[:1]) + len(word)) >= 0


def _lacks_result(piece: bytes, start: int, is_last: bool) -> bool:
    """Whether a formula may lack its result. One whose result is an empty text says that it is text."""
    for found in _WITHOUT_RESULT.finditer(piece, start):
        if not is_last and found.start() >= len(piece) - 16:
            break
        is_text = b't="str"' in piece[max(piece.rfind(b"<c ", 0, found.start()), 0) : found.start()]
        if not (is_text and piece.startswith(b"<v", found.end())):
            return True
    return False

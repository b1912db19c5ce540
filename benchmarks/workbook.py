"""Writes a table as Excel does: shared strings, and dates as styled numbers. A library would go cell by cell."""

import zipfile
from pathlib import Path
from string import ascii_uppercase

import numpy as np
import pyarrow as pa

from .texts import as_text, concatenated, escaped_for_xml, is_text, joined, pc

_SCHEMAS = "http://schemas.openxmlformats.org"
_MAIN = f'xmlns="{_SCHEMAS}/spreadsheetml/2006/main"'
_RELATION = f"{_SCHEMAS}/officeDocument/2006/relationships"
_PARTS = {"worksheet": "worksheets/sheet1.xml", "styles": "styles.xml", "sharedStrings": "sharedStrings.xml"}
_STYLES = '<cellXfs count="3"><xf numFmtId="0"/><xf numFmtId="14"/><xf numFmtId="22"/></cellXfs>'
_DAYS_BEFORE_1970 = 25_569


def write_workbook(rows: pa.Table, path: Path) -> None:
    header, columns = pa.array(rows.column_names), [column.combine_chunks() for column in rows.columns]
    strings = pc.unique(pa.concat_arrays([header, *filter(is_text, columns)])).drop_null()
    titles = [header[number : number + 1] for number in range(len(header))]
    sheet = _rows(titles, 1, strings) + _rows(columns, 2, strings)
    shared = concatenated(joined("<si><t>", escaped_for_xml(strings), "</t></si>")).decode()
    contents = {
        "[Content_Types].xml": _content_types(),
        "_rels/.rels": _relations({"officeDocument": "xl/workbook.xml"}),
        "xl/_rels/workbook.xml.rels": _relations(_PARTS),
        "xl/workbook.xml": f'<workbook {_MAIN} xmlns:r="{_RELATION}"><sheets>'
        '<sheet name="Products" sheetId="1" r:id="worksheet"/></sheets></workbook>',
        "xl/styles.xml": f"<styleSheet {_MAIN}>{_STYLES}</styleSheet>",
        "xl/sharedStrings.xml": f"<sst {_MAIN}>{shared}</sst>",
        "xl/worksheets/sheet1.xml": f"<worksheet {_MAIN}><sheetData>{sheet}</sheetData></worksheet>",
    }
    with zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED, compresslevel=1) as archive:
        for name, content in contents.items():
            archive.writestr(name, content)


def _rows(columns: list[pa.Array], first: int, strings: pa.Array) -> str:
    numbers = as_text(pa.array(np.arange(len(columns[0])) + first))
    cells = []
    for letter, values in zip(ascii_uppercase[: len(columns)], columns, strict=True):
        kind, stored = _stored(values, strings)
        cells.append(joined(f'<c r="{letter}', numbers, f'"{kind}><v>', as_text(stored), "</v></c>").fill_null(""))
    return concatenated(joined('<row r="', numbers, '">', *cells, "</row>")).decode()


def _stored(values: pa.Array, strings: pa.Array) -> tuple[str, pa.Array]:
    """The cells' attribute, and their numbers."""
    if is_text(values):
        return ' t="s"', pc.index_in(values, strings)
    if pa.types.is_boolean(values.type):
        return ' t="b"', values.cast(pa.int8())
    if pa.types.is_temporal(values.type):
        days = pc.divide(values.cast(pa.timestamp("s")).cast(pa.int64()), 86_400.0)
        return ' s="1"' if pa.types.is_date(values.type) else ' s="2"', pc.add(days, _DAYS_BEFORE_1970)
    return "", values


def _relations(parts: dict[str, str]) -> str:
    entries = (f'<Relationship Id="{kind}" Type="{_RELATION}/{kind}" Target="{to}"/>' for kind, to in parts.items())
    return f'<Relationships xmlns="{_SCHEMAS}/package/2006/relationships">{"".join(entries)}</Relationships>'


def _content_types() -> str:
    prefix = "application/vnd.openxmlformats-"
    entries = [f'<Default Extension="rels" ContentType="{prefix}package.relationships+xml"/>']
    entries += [
        f'<Override PartName="/xl/{name}" ContentType="{prefix}officedocument.spreadsheetml.{kind}+xml"/>'
        for kind, name in (_PARTS | {"sheet.main": "workbook.xml"}).items()
    ]
    return f'<Types xmlns="{_SCHEMAS}/package/2006/content-types">{"".join(entries)}</Types>'

"""Saves a table in each format that Syncline reads, a column at a time so that a million rows are quick."""

import gzip
import zipfile
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.csv
import pyarrow.parquet

from .texts import as_text, concatenated, escaped_for_xml, is_text, joined, pc
from .workbook import write_workbook

RECORD = "product"
_BATCH_ROWS = 100_000

Writer = Callable[[pa.Table, Path], None]


@dataclass(frozen=True)
class Format:
    title: str
    file: str
    write: Writer
    options: Callable[[pa.Table], Mapping[str, Any]] = lambda _: {}  # what the job must say beside `files`


def write_european_csv(rows: pa.Table, path: Path) -> None:
    """Semicolons, decimal commas and dotted dates. Only text is quoted, as in the plain file."""

    def cell(values: pa.Array) -> pa.Array:
        text = as_text(values)
        if pa.types.is_decimal(values.type):
            return pc.replace_substring(text, ".", ",")
        if pa.types.is_temporal(values.type):
            year, month, day, time = (pc.utf8_slice_codeunits(text, *at) for at in ((0, 4), (5, 7), (8, 10), (10, 19)))
            return joined(day, ".", month, ".", year, time)
        return joined('"', pc.replace_substring(text, '"', '""'), '"') if is_text(values) else text

    def lines(batch: pa.RecordBatch) -> pa.Array:
        return joined(pc.binary_join_element_wise(*(cell(values).fill_null("") for values in batch.columns), ";"), "\n")

    _save(path, rows, lines, head=";".join(rows.column_names) + "\n")


def _write_fixed(rows: pa.Table, path: Path) -> None:
    widths = _widths(rows)

    def lines(batch: pa.RecordBatch) -> pa.Array:
        return joined(*(pc.utf8_rpad(as_text(batch[name]).fill_null(""), widths[name]) for name in widths), "\n")

    _save(path, rows, lines)


def _widths(rows: pa.Table) -> dict[str, int]:
    return {name: pc.max(pc.utf8_length(as_text(rows[name]))).as_py() + 1 for name in rows.column_names}


def write_varied_json_lines(rows: pa.Table, path: Path) -> None:
    """Records that lack the keys whose value is null, and that have an array of up to three tags."""
    tags = pa.array(["[]", '["new"]', '["new", "sale"]', '["bulk", "new", "sale"]'])

    def lines(batch: pa.RecordBatch) -> pa.Array:
        members = [joined(f'"{name}": ', _json_values(batch[name]), ", ").fill_null("") for name in batch.column_names]
        own_tags = tags.take(pc.bit_wise_and(batch["sku"].cast(pa.int64()), len(tags) - 1))
        return joined("{", *members, '"tags": ', own_tags, "}\n")

    _save(path, rows, lines)


def _json_values(values: pa.Array) -> pa.Array:
    text = as_text(values)
    if is_text(values) or pa.types.is_temporal(values.type):
        return joined('"', pc.replace_substring(text, '"', '\\"'), '"')
    return text


def _objects(batch: pa.RecordBatch) -> pa.Array:
    pairs = (joined(f'"{name}": ', _json_values(batch[name]).fill_null("null")) for name in batch.column_names)
    return joined("{", pc.binary_join_element_wise(*pairs, ", "), "}")


def _write_json(rows: pa.Table, path: Path) -> None:
    (last,) = _objects(rows[-1:].combine_chunks().to_batches()[0]).to_pylist()
    _save(path, rows[:-1], lambda batch: joined(_objects(batch), ",\n"), head="[\n", tail=f"{last}\n]\n")


def _write_json_lines(rows: pa.Table, path: Path) -> None:
    _save(path, rows, lambda batch: joined(_objects(batch), "\n"))


def _write_xml(rows: pa.Table, path: Path) -> None:
    def records(batch: pa.RecordBatch) -> pa.Array:
        elements = (
            joined(f"    <{name}>", escaped_for_xml(as_text(batch[name])), f"</{name}>\n").fill_null("")
            for name in batch.column_names
        )
        return joined(f"  <{RECORD}>\n", *elements, f"  </{RECORD}>\n")

    _save(path, rows, records, head='<?xml version="1.0" encoding="UTF-8"?>\n<catalog>\n', tail="</catalog>\n")


def _write_gzip(rows: pa.Table, path: Path) -> None:
    with gzip.open(path, "wb", compresslevel=1) as stream:
        pyarrow.csv.write_csv(rows, stream)


def _write_zip(rows: pa.Table, path: Path) -> None:
    with (
        zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED, compresslevel=1) as archive,
        archive.open("products.csv", "w", force_zip64=True) as stream,
    ):
        pyarrow.csv.write_csv(rows, stream)


def _save(
    path: Path, rows: pa.Table, lines: Callable[[pa.RecordBatch], pa.Array], head: str = "", tail: str = ""
) -> None:
    with path.open("wb") as stream:
        stream.write(head.encode())
        stream.writelines(concatenated(lines(batch)) for batch in rows.to_batches(_BATCH_ROWS))
        stream.write(tail.encode())


FORMATS = {
    "csv": Format("CSV", "products.csv", pyarrow.csv.write_csv),
    "gzip": Format("CSV in gzip", "products.csv.gz", _write_gzip),
    "zip": Format("CSV in a zip", "products.zip", _write_zip),
    "fixed": Format("fixed width", "products.txt", _write_fixed, lambda rows: {"columns": _widths(rows)}),
    "excel": Format("Excel", "products.xlsx", write_workbook),
    "json": Format("JSON", "products.json", _write_json),
    "jsonl": Format("JSON Lines", "products.jsonl", _write_json_lines),
    "parquet": Format("Parquet", "products.parquet", pyarrow.parquet.write_table),
    "xml": Format("XML", "products.xml", _write_xml, lambda _: {"records": RECORD}),
}

"""Contenders that save the reference feed, from Parquet, as a file of some format."""

import sys
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from xml.etree import ElementTree

import duckdb
import pyarrow as pa
import pyarrow.parquet
from xxhash import xxh3_128_hexdigest

from .checking import check_counts, check_rows
from .contenders import SYNCLINE, Sitting, script
from .feed import reference
from .formats import FORMATS
from .project import JOB, write_steps
from .texts import text_schema, typed
from .timing import Measurement, Turn, run

EXPORTED = ("csv", "json", "jsonl", "parquet", "xml")
SOURCE = "source.parquet"


@dataclass(frozen=True)
class Export:
    format: str
    name: str = "Syncline"
    by_script: bool = False

    @contextmanager
    def enter(self, sitting: Sitting, folder: Path) -> Iterator[Turn]:
        feed, file = reference(sitting.rows), folder / FORMATS[self.format].file
        pyarrow.parquet.write_table(rows := feed.sent(1), folder / SOURCE, row_group_size=100_000)
        step = {"source": {"connection": "here", "files": SOURCE}, "target": {"connection": "here", "file": file.name}}
        write_steps(folder, {"here": {"type": "files", "path": "."}}, [step])
        checked = set()

        def turn() -> Measurement:
            file.unlink(missing_ok=True)
            if self.by_script:
                measurement, _ = run([*script(Path(sys.executable), "export_peer.py"), SOURCE, file.name], folder)
            else:
                measurement, output = run([SYNCLINE, "run", JOB, "--json"], folder, sitting.prefect())
                check_counts(output, feed.counts(1))
            # Reading it back takes longer than writing it, so the same bytes are checked once.
            if (digest := xxh3_128_hexdigest(file.read_bytes())) not in checked:
                check_rows(self.name, _read(file, rows.schema), rows, feed.key)
                checked.add(digest)
            return measurement

        yield turn


def _read(file: Path, schema: pa.Schema) -> pa.Table:
    if file.suffix == ".parquet":
        return pyarrow.parquet.read_table(file).cast(schema)
    if file.suffix == ".xml":
        return typed(pa.concat_tables(_xml_records(file, text_schema(schema))), schema)
    reader = "read_csv(?, header = true, columns = ?)" if file.suffix == ".csv" else "read_json(?, columns = ?)"
    found = duckdb.sql(f"FROM {reader}", params=[str(file), dict.fromkeys(schema.names, "VARCHAR")])
    return typed(pa.table(found), schema)


def _xml_records(file: Path, schema: pa.Schema) -> Iterator[pa.Table]:
    records = []
    for _, element in ElementTree.iterparse(file):
        if element.tag == "record":
            records.append({field.tag: field.text for field in element})
            element.clear()
        if len(records) == 100_000 or element.tag == "records":
            yield pa.Table.from_pylist(records, schema)
            records = []

"""Delimited text, read by the reader alone and in blocks of any size."""

import io

import pytest

from syncline.connectors.files.delimited import reader as delimited
from syncline.connectors.files.delimited import records
from syncline.connectors.files.options import FileSourceOptions


def reader_of(data, wanted=("a", "b"), **options):
    source = FileSourceOptions.model_validate({"files": ["feed.csv"], **options})
    return delimited.DelimitedReader(io.BytesIO(data), "feed.csv", source, wanted)


def read(content, block=1 << 16, head=1 << 16, wanted=("a", "b"), **options):
    """The columns, the rows and the broken records, each with its line first, and whether the file is cut."""
    data = content if isinstance(content, bytes) else content.encode()
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(records, "BLOCK_BYTES", block)
        patch.setattr(delimited, "_PARSED_BYTES", 1)
        patch.setattr(delimited, "_HEAD_BYTES", head)
        patch.setattr(delimited, "SEARCHED_RECORDS", 50 if head > 30 else 0)
        reader = reader_of(data, wanted, **options)
        chunks = list(reader.chunks(list(reader.columns))) if reader.columns else []
    rows = [row for c in chunks for row in zip(c.lines.tolist(), *c.rows.to_pydict().values(), strict=True)]
    broken = sorted((record.line, record.text) for chunk in chunks for record in chunk.broken)
    return list(reader.columns), rows, broken, reader.cut

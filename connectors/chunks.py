"""Joins a source's small chunks, since mapping costs much for each, however few rows it has."""

import time
from collections import Counter
from collections.abc import Iterable, Iterator

import numpy as np
import pyarrow as pa

from .protocols import Chunk

_ENOUGH_BYTES = 1 << 23
_ENOUGH_SECONDS = 1  # so that a slow source still shows its progress


def joined(chunks: Iterable[Chunk]) -> Iterator[Chunk]:
    """The same rows in fewer chunks. They must be of one file, and have no nested columns."""
    held: list[Chunk] = []
    size = 0
    since = time.monotonic()
    for chunk in chunks:
        held.append(chunk)
        size += chunk.rows.get_total_buffer_size() + sum(len(record.text) for record in chunk.broken)
        if size >= _ENOUGH_BYTES or time.monotonic() - since > _ENOUGH_SECONDS:
            yield _as_one(held)
            held = []
            size = 0
            since = time.monotonic()
    if held:
        yield _as_one(held)


def _as_one(chunks: list[Chunk]) -> Chunk:
    # Only some chunks may have the marks beside a path.
    rows = pa.concat_tables([chunk.rows for chunk in chunks], promote_options="default").combine_chunks()
    lines = [chunk.lines for chunk in chunks if chunk.lines is not None]
    broken = [record for chunk in chunks for record in chunk.broken]
    fingerprints = [chunk.fingerprints for chunk in chunks if chunk.fingerprints is not None]
    return Chunk(
        rows,
        chunks[0].file,
        np.concatenate(lines) if lines else None,
        broken,
        pa.concat_arrays(fingerprints) if len(fingerprints) == len(chunks) else None,
        np.concatenate([chunk.skipped_lines for chunk in chunks]),
        sum((Counter(chunk.skipped_lacking) for chunk in chunks), Counter()),
    )

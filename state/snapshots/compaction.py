"""Rewrites a snapshot's parts without their replaced rows: all of them, or only the latest."""

from collections.abc import Iterable, Iterator
from dataclasses import replace
from pathlib import Path

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from ...delta.arrays import keep_where, numbers, put
from ...delta.rows import STATUS, STORED_AT, Status
from ..storage.manifest import FingerprintCache, Manifest, Part, count_rows
from ..storage.parts import PartWriter, is_small, read_verified, write_parts
from .fingerprints import write_entries

_FEW_ROWS = 1000
_MOST_SMALL_PARTS = 40
# Not all of them, since a small part among the first would have every large one rewritten too.
_MERGED_SMALL_PARTS = 32


def first_to_compact(manifest: Manifest) -> int | None:
    """Returns the number of the part from which on a snapshot is to be rewritten. None if it is not fragmented."""
    voids = count_rows(manifest.voids)
    if voids > max((count_rows(manifest.parts) - voids) // 2, _FEW_ROWS):
        return 0
    small = [number for number, part in enumerate(manifest.parts) if is_small(part)]
    if len(small) > _MOST_SMALL_PARTS:
        return small[-_MERGED_SMALL_PARTS]
    return None


def compact(folder: Path, manifest: Manifest, first: int, stored: Iterable[pa.Table]) -> Manifest:
    """Returns the manifest with new parts in place of those from the `first` on, whose rows are `stored`."""
    staying = manifest.parts[:first]
    start = count_rows(staying)
    parts, old_positions = _rewrite(folder, stored)
    voids = []
    for positions in read_verified(folder, manifest.voids):
        voids.append(keep_where(positions, numbers(positions.column(0)) < start))
    cache = manifest.fingerprints
    if cache:
        new_positions = np.full(count_rows(manifest.parts), -1, np.int32)
        new_positions[:start] = np.arange(start, dtype=np.int32)
        new_positions[old_positions] = np.arange(start, start + len(old_positions), dtype=np.int32)
        cache = _renumbered(folder, cache, new_positions)
    key_indexes = {part.file: manifest.key_indexes[part.file] for part in staying if part.file in manifest.key_indexes}
    return replace(
        manifest,
        parts=(*staying, *parts),
        voids=write_parts(folder, voids),
        fingerprints=cache,
        key_indexes=key_indexes,
    )


def _rewrite(folder: Path, stored: Iterable[pa.Table]) -> tuple[list[Part], NDArray[np.int64]]:
    """Writes the rows that are not replaced into new parts. Returns those, and the former position of each row."""
    writers: dict[pa.Schema, PartWriter] = {}
    written: dict[pa.Schema, list[NDArray[np.int64]]] = {}
    for rows in stored:
        rows = keep_where(rows, numbers(rows[STATUS]) != Status.VOID)
        values = rows.drop_columns(STORED_AT)
        if values.schema not in writers:
            writers[values.schema] = PartWriter(folder)
            written[values.schema] = []
        writers[values.schema].add(values)
        written[values.schema].append(numbers(rows[STORED_AT]))
    parts: list[Part] = []
    old_positions = [np.zeros(0, np.int64)]
    for schema, writer in writers.items():
        parts += writer.finish()
        old_positions += written[schema]
    return parts, np.concatenate(old_positions)


def _renumbered(folder: Path, cache: FingerprintCache, new_positions: NDArray[np.int32]) -> FingerprintCache | None:
    """Returns the cache for the rows' new positions, without the entries of those that are gone."""

    def entries() -> Iterator[pa.Table]:
        for rows in read_verified(folder, cache.parts):
            positions = new_positions[numbers(rows["position"])]
            yield keep_where(put(rows, "position", positions), positions >= 0)

    parts = write_entries(folder, entries())
    if parts is None:
        return None
    if cache.records_by_file and count_rows(parts) != cache.size:  # files are skipped only whole
        return None
    return replace(cache, parts=parts)

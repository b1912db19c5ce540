"""Gathers, ahead of the read, what paths such as ../Header/Id need from outside a batch."""

from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field

import numpy as np

from ....definitions.errors import SynclineError
from .. import paths
from .batches import Batch
from .names import Names
from .paths import XmlPath


@dataclass
class Survey:
    whole_from: int = paths.MAX_DEPTH  # the depth of the elements that a batch must hold whole
    surroundings: dict[int, list[tuple[int, bytes]]] = field(default_factory=lambda: defaultdict(list))
    holders: set[str] = field(default_factory=set)
    record_depth: int = paths.MAX_DEPTH  # the least
    cut: bool = False


def survey(batches: Callable[[int], Iterator[Batch]], read: Sequence[XmlPath], names: Names) -> Survey:
    climbing = [path for path in read if path.climb]
    if not climbing:
        return Survey()
    found = _gather(batches, paths.MAX_DEPTH, climbing, names)
    climbs = [path.climb for path in climbing if path.sees_other_records(found.holders)]
    if climbs:
        return _gather(batches, max(found.record_depth - max(climbs), 0), climbing, names)
    return found


def _gather(
    batches: Callable[[int], Iterator[Batch]], whole_from: int, climbing: Sequence[XmlPath], names: Names
) -> Survey:
    found = Survey(whole_from)
    size = 0
    wanted = {name for path in climbing for name in path.names}
    for batch in batches(whole_from):
        tags = batch.tags
        found.cut = batch.cut is not None
        holders = np.union1d(batch.records, tags.ancestors(batch.records))
        spanning = np.union1d(np.arange(len(batch.above)), np.array(batch.still_open, np.int64))
        found.record_depth = int(tags.depths[batch.records].min(initial=found.record_depth))
        found.holders |= {name for name in wanted if tags.are_named(holders[holders > 0], name, names).any()}
        # A named element that spans batches cannot be handed to the others in one piece.
        found.holders |= {name for name in wanted if tags.are_named(spanning[spanning > 0], name, names).any()}
        near = tags.opens[: batch.size] & (tags.depths[: batch.size] <= tags.depths[spanning].max(initial=-1) + 1)
        others = np.setdiff1d(np.flatnonzero(near), np.union1d(holders, spanning))
        others = others[others > 0]
        others = others[np.isin(tags.parents(others), spanning)]
        by_name = [others[tags.are_named(others, name, names)] for name in wanted]
        named = np.unique(np.concatenate([others[:0], *by_name]))
        for element, end, parent in zip(named, tags.end_tags(named), tags.parents(named), strict=True):
            found.surroundings[batch.place_of(parent)].append((batch.place_of(element), tags.text(element, end)))
            size += tags.ends[end] - tags.starts[element]
        if size > paths.MAX_RECORD_BYTES:
            raise SynclineError(
                f"{batch.file}: paths such as '{climbing[0].text}' reach more than {paths.MAX_RECORD_BYTES >> 20} MB "
                "outside the records. Load that part in a step of its own."
            )
    return found

"""Reads a step's source for `resolve`, as a plan would: nothing is recorded or moved."""

import math
from collections.abc import Iterator
from contextlib import ExitStack
from dataclasses import dataclass, replace

from ...connectors.connection import RunFacts
from ..context import StepContext
from ..inputs.batches import batches
from ..resolved import ResolvedStep
from ..step.bind.bound_step import BoundStep
from ..step.destination.unsettled import Unsettled, UnsettledReason
from ..step.extract.chunks import ChunkReader
from ..step.opening import open_step
from ..step.source.feed import Feed
from ..step.split import REPOSTS, InputSplit
from ..step.spool import Spools


@dataclass(frozen=True)
class DryRead:
    """One split of a step's source, ready to be read. It is closed when the next is asked for."""

    bound: BoundStep
    feed: Feed
    reader: ChunkReader

    @property
    def file_names(self) -> list[str]:
        """The files of its split, and the members that it reads of them."""
        split = self.bound.split
        members = [file for match in split.matches or () for file in match.files]
        return [file.name for file in (*split.files, *members)]

    def cause_to_stop(self) -> UnsettledReason | None:
        """Reads it to its end. Returns why a run would stop there, if it would."""
        try:
            for _ in self.reader.chunks():
                pass
        except Unsettled as stop:
            return stop.cause
        return None


def open_splits(step: ResolvedStep, context: StepContext) -> Iterator[DryRead]:
    """Each part of its source that the next run would read."""
    for batch in batches(context, run_id=None):
        for split in batch.splits(step):
            yield from _open(step, context, split)
        for other in context.job.all_steps:
            batch.step_done(other)


def open_kept_records(step: ResolvedStep, context: StepContext) -> Iterator[DryRead]:
    """The records that it keeps, whether or not they are due."""
    return _open(step, replace(context, facts=RunFacts(math.inf)), REPOSTS)


def _open(step: ResolvedStep, context: StepContext, split: InputSplit) -> Iterator[DryRead]:
    with ExitStack() as stack:
        opened = open_step(step, context, stack, writing=False, split=split)
        if opened:
            spools = Spools(stack, context.project.memory)
            reader = ChunkReader(opened.bound, opened.feed, opened.destination, context, spools)
            yield DryRead(opened.bound, opened.feed, reader)

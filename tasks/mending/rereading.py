"""Reads a step's source for `resolve`, as a plan would: nothing is recorded or moved."""

import math
from collections.abc import Iterator
from contextlib import ExitStack
from dataclasses import replace
from functools import partial

from ...connectors.connection import RunFacts
from ...delta.mapping import Mapped
from ..context import RunContext
from ..opening.open_step import OpenStep, open_step
from ..opening.unsettled import Cause, Unsettled
from ..planning.reading import mapped_rows
from ..queues.batches import batches
from ..queues.portions import REPOSTS
from ..resolving import ResolvedStep
from ..spool import new_spool, spool_limit


def open_portions(step: ResolvedStep, run: RunContext) -> Iterator[tuple[OpenStep, ExitStack]]:
    """The step, opened as for a plan on each part of its source that the next run would read."""
    for batch in batches(run, run_id=None):
        for portion in batch.portions(step):
            with ExitStack() as stack:
                opened = open_step(step, run, stack, writing=False, portion=portion)
                if opened:
                    yield opened, stack
        for other in run.job.all_steps:
            batch.step_done(other)


def open_kept_records(step: ResolvedStep, run: RunContext) -> Iterator[tuple[OpenStep, ExitStack]]:
    """The same for the records that it keeps, whether or not they are due."""
    with ExitStack() as stack:
        opened = open_step(step, replace(run, facts=RunFacts(math.inf)), stack, writing=False, portion=REPOSTS)
        if opened:
            yield opened, stack


def read_mapped(opened: OpenStep, stack: ExitStack) -> Iterator[Mapped]:
    return mapped_rows(opened, None, partial(new_spool, stack, spool_limit(opened.run.project.memory)))


def cause_in_portion(opened: OpenStep, stack: ExitStack) -> Cause | None:
    """Reads it to its end. Returns why a run would stop there, if it would."""
    try:
        for _ in read_mapped(opened, stack):
            pass
    except Unsettled as stop:
        return stop.cause
    return None


def names_in(opened: OpenStep) -> list[str]:
    """The files of its portion, and the members that it reads of them."""
    portion = opened.portion
    return [file.name for files in (portion.files, *(match.files for match in portion.matches or ())) for file in files]

"""Reads a step's source to its end, and maps it on several threads."""

import time
from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace

import pyarrow as pa

from ...definitions.results import Counts
from ...definitions.step import Chunking
from ...delta.mapping import Mapped
from ...delta.threads import in_order, usable_cores
from ..chunk_log import tell_of_chunk
from ..mending.approval import approved_rows
from ..opening.open_step import OpenStep
from ..queues.corrections import writes_corrections
from ..queues.reposts import Keeper
from ..spool import Spool
from .own_lookups import awaiting_fields, seeing_own_rows
from .recognising import recognised


def mapped_rows(opened: OpenStep, keeper: Keeper | None, new_spool: Callable[[], Spool]) -> Iterator[Mapped]:
    """The last one rejects the records that never became rows."""
    feed = opened.feed
    run = opened.run
    read = 0
    tables = approved_rows(opened) if run.approves else _from_source(opened, keeper, new_spool)
    if opened.recall and opened.shape.key and run.reads_source and not (opened.portion.reposts or run.resolves):
        tables = recognised(opened, opened.recall, tables)
    for mapped in tables:
        yield mapped
        run.stop.check()
        opened.tally.add("read", mapped.files)
        read += mapped.counts.read
        run.progress(
            opened.step.name, "reading", read, feed.reading.progress, opened.files[-1] if opened.files else None
        )
    feed.close()
    if opened.receipts:
        feed.reading.notes += opened.receipts.verdict()
        skipped = opened.receipts.skipped
        yield Mapped(pa.table({}), [], Counts(read=skipped, skipped=skipped), 0)
    unusable = sum(map(len, feed.unusable))
    if unusable:
        yield Mapped(pa.table({}), feed.unusable, Counts(read=unusable, rejected=unusable), unusable)


def _from_source(opened: OpenStep, keeper: Keeper | None, new_spool: Callable[[], Spool]) -> Iterator[Mapped]:
    feed = opened.feed
    mapper = opened.mapper
    # A service's chunks are sized for its calls, and far too small to be worth mapping one by one.
    chunking = Chunking() if opened.target.traits.calls else opened.step.definition.chunking
    tables: Iterable[pa.Table] = feed.tables(chunking.size)
    receipts = opened.receipts
    if receipts:
        tables = receipts.unsent(tables)
    if awaiting_fields(opened.shape):
        spool = new_spool()
        spool.extend(tables)
        tables = spool
        mapper = seeing_own_rows(mapper, map(feed.prepare, spool))

    if keeper and receipts:
        keeper.append_under(receipts, keeps_rejected=not writes_corrections(opened))
    elif keeper and opened.journal.guards:
        keeper.wait_for(opened.journal.doubted_names)

    def mapped(read: pa.Table) -> Mapped:
        opened.run.stop.check()
        started = time.monotonic()
        rows, flaws = feed.prepare(receipts.with_digests(read) if receipts else read)
        result = mapper.map(keeper.see(rows, flaws) if keeper else rows, flaws)
        if receipts:
            result = replace(result, rows=receipts.labelled(result.rows, rows))
        tell_of_chunk(opened, "Mapped", result.rows, started)
        return result

    return in_order(mapped, tables, chunking.threads or usable_cores())

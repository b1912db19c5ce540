"""A piece of work, the same whoever does it: a source, a target, and what happens around the timed run."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

import pyarrow.csv

from .checking import check_rows
from .database import Database, Kind, define, empty_database
from .feed import Day, Feed, reference
from .formats import Writer
from .timing import Measurement

TABLE = "product"


@dataclass(frozen=True)
class Work:
    feed: Callable[[int], Feed] = reference
    source: Literal["csv", "postgresql"] = "csv"
    target: Kind = "postgresql"
    timed_day: Day = 2
    other_writer: bool = False
    write_csv: Writer = pyarrow.csv.write_csv


@dataclass(frozen=True)
class Site:
    """One contender's own copy of everything that the work needs."""

    work: Work
    feed: Feed
    folder: Path
    source: Path | Database
    target: Database

    def create_target(self) -> None:
        self.target.recreate(define(TABLE, self.feed.held(1).schema, self.feed.key, self.feed.constraint))

    def publish(self, day: Day) -> None:
        if isinstance(self.source, Path):
            self.work.write_csv(self.feed.sent(day), self.source)
        else:
            self.source.load(TABLE, self.feed.sent(day))


@contextmanager
def open_site(work: Work, rows: int, folder: Path) -> Iterator[Site]:
    feed = work.feed(rows)
    with empty_database(work.target, folder) as target:
        for lookup in feed.lookups:
            target.load(lookup.table, lookup.rows, key=("id",))
        if work.source == "csv":
            source = folder / "inbox" / "products.csv"
            source.parent.mkdir()
        else:
            source = target.sibling("erp")
        yield Site(work, feed, folder, source, target)


def take_turn(who: str, site: Site, deliver: Callable[[bool], Measurement]) -> Measurement:
    """Have `deliver` do the work once against the clock; its argument says whether this is that run."""
    day = site.work.timed_day
    if day == 2:
        # The contender itself goes back to day one: a table restored behind its back is another case.
        site.publish(1)
        deliver(False)
    if site.work.other_writer:
        sku = site.feed.unchanged["sku"][0].as_py()
        site.target.execute(f"UPDATE {TABLE} SET stock = stock + 1 WHERE sku = '{sku}'")
    site.publish(day)
    if isinstance(site.source, Database):
        site.source.settle()
    site.target.settle()
    measurement = deliver(True)
    expected = site.feed.held(day)
    check_rows(who, site.target.read(TABLE, expected.schema), expected, site.feed.key)
    site.target.settle()
    return measurement

"""Work with more children, or a larger lookup, than fit in `memory`. A run that takes more than that has failed."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, fields, replace
from pathlib import Path

import numpy as np
import pyarrow as pa

from syncline.definitions.project import DEFAULT_MEMORY  # pyright: ignore[reportMissingImports]

from .contenders import Sitting, Syncline
from .feed import SEED, Feed, Lookup, reference
from .texts import pc
from .timing import Failure, Measurement, Turn
from .work import Work

_WAREHOUSES = 5


def many_children(rows: int) -> Feed:
    """Twice the products, each with its stock in five warehouses. One that is to be deleted has none."""
    products = reference(2 * rows)

    def stock_of(part: pa.Table) -> pa.Table:
        stock = part.select(["sku", "stock", "price", "updated_at"]).take(np.repeat(np.arange(len(part)), _WAREHOUSES))
        return stock.add_column(1, "warehouse", pa.array(np.arange(len(stock), dtype=np.int32) % _WAREHOUSES))

    stock = _with_each_part(products, stock_of)
    return replace(products, children=replace(stock, key=("sku", "warehouse"), deleted=stock.deleted.slice(0, 0)))


def large_lookup(rows: int) -> Feed:
    """Each product has a GTIN of its own, which is looked up among ten times as many."""

    def with_gtin(part: pa.Table) -> pa.Table:
        return part.append_column("gtin", pc.binary_join_element_wise("40", part["sku"], ""))

    products = _with_each_part(reference(rows), with_gtin)
    used = pc.unique(pa.concat_tables([products.sent(1), products.added])["gtin"])
    unused = pa.array(np.arange(10 * rows - len(used)) + 5 * 10**12).cast(pa.string())
    ids = np.random.default_rng(SEED).permutation(10 * rows) + 1
    gtins = pa.table({"id": ids, "code": pa.concat_arrays([used, unused])})
    return replace(products, lookups=(Lookup("gtin_id", "gtin", "gtin", "code", gtins),))


def _with_each_part(feed: Feed, change: Callable[[pa.Table], pa.Table]) -> Feed:
    parts = {}
    for field in fields(feed):
        part = getattr(feed, field.name)
        if isinstance(part, pa.Table):
            parts[field.name] = change(part)
    return replace(feed, **parts)


@dataclass(frozen=True)
class WithinMemory:
    """Syncline under its default `memory`."""

    work: Work
    name: str = "Syncline"

    @contextmanager
    def enter(self, sitting: Sitting, folder: Path) -> Iterator[Turn]:
        with Syncline(self.work).enter(sitting, folder) as do_work:

            def turn() -> Measurement:
                measurement = do_work()
                if measurement.peak_bytes > DEFAULT_MEMORY:
                    raise Failure(f"{self.name} took {measurement.peak_bytes / 1e6:,.0f} MB, more than its `memory`")
                return measurement

            yield turn


def on_both_days(feed: Callable[[int], Feed]) -> tuple[WithinMemory, WithinMemory]:
    """Day two, and the first load as its peer."""
    return WithinMemory(Work(feed)), WithinMemory(Work(feed, timed_day=1), name="our first load")

"""Seeded product feeds: what the source sends on two days, and what the target must then hold."""

from dataclasses import dataclass, fields, replace
from typing import Literal

import numpy as np
import pyarrow as pa

from .texts import pc

SEED = 20240101
VENDORS = 5_000
CATEGORIES = 500

_FINISHES = ["Brass", "Chrome", "Galvanised", "Matt black", "Nickel", "Stainless", "Zinc", "Émaillé"]
_ARTICLES = ["anchor", "bolt", "bracket", "clamp", "elbow", "flange", "hinge", "hose", "valve", "washer"]
_SIZES = ['1/4"', '3/8"', '1/2"', '3/4"', "M6", "M8", "M10", "M12", "25 mm", "40 mm"]
_USES = ["For indoor use", "For outdoor use", "Heavy duty", "Food safe", 'The "Pro" range', "Heat resistant"]

Day = Literal[1, 2]


@dataclass(frozen=True)
class Lookup:
    """The feed's `source` column is found in `table`.`column`, and that row's id is stored as `field`."""

    field: str
    source: str
    table: str
    column: str
    rows: pa.Table


@dataclass(frozen=True)
class Feed:
    """Rows grouped by what happens to them on day two."""

    key: tuple[str, ...]
    unchanged: pa.Table
    changed_from: pa.Table
    changed_to: pa.Table
    added: pa.Table
    deleted: pa.Table
    rejected_from: pa.Table
    rejected_to: pa.Table
    lookups: tuple[Lookup, ...] = ()
    constraint: str | None = None
    children: "Feed | None" = None  # in a file and a table of their own

    def sent(self, day: Day) -> pa.Table:
        """The source's rows, in a different order each day."""
        parts = self._accepted(day)
        if day == 1:
            parts.append(self.rejected_from)
        else:
            # Bad values turn their column into text.
            parts = [part.cast(self.rejected_to.schema) for part in parts] + [self.rejected_to]
        rows = pa.concat_tables(parts)
        return rows.take(np.random.default_rng([SEED, day]).permutation(len(rows)))

    def held(self, day: Day) -> pa.Table:
        """The target's rows after that day's run."""
        rows = pa.concat_tables([*self._accepted(day), self.rejected_from])
        for lookup in self.lookups:
            ids = lookup.rows["id"].take(pc.index_in(rows[lookup.source], lookup.rows[lookup.column]))
            rows = rows.set_column(rows.schema.get_field_index(lookup.source), lookup.field, ids)
        return rows

    def counts(self, day: Day) -> dict[str, int]:
        """What that day's run must report, day one being a load into an empty table."""
        read = sum(map(len, self._accepted(day))) + len(self.rejected_from)
        if day == 1:
            return {"read": read, "added": read, "changed": 0, "unchanged": 0, "rejected": 0, "deleted": 0}
        touched = 0  # a product counts as changed when its children are
        deleted = len(self.deleted)
        if own := self.children:
            deleted += len(own.deleted)
            skus = pa.concat_tables([own.changed_to, own.added, own.deleted])["sku"]
            touched = pc.sum(pc.is_in(self.unchanged["sku"], skus)).as_py()
        return {
            "read": read,
            "added": len(self.added),
            "changed": len(self.changed_to) + touched,
            "unchanged": len(self.unchanged) - touched,
            "rejected": len(self.rejected_to),
            "deleted": deleted,
        }

    def _accepted(self, day: Day) -> list[pa.Table]:
        if day == 1:
            return [self.unchanged, self.changed_from, self.deleted]
        return [self.unchanged, self.changed_to, self.added]


def reference(rows: int) -> Feed:
    return _two_days(rows)


def nothing_changed(rows: int) -> Feed:
    return _two_days(rows, changed=0, turnover=0)


def high_churn(rows: int) -> Feed:
    return _two_days(rows, changed=0.5)


def tenfold(rows: int) -> Feed:
    return _two_days(rows * 10)


def small(_rows: int) -> Feed:
    return _two_days(1_000)


def wide(rows: int) -> Feed:
    """200 columns; a tenth of the rows make about as many bytes as the reference feed."""
    return _two_days(rows // 10, attributes=188)


def composite_key(rows: int) -> Feed:
    return _two_days(rows, warehouses=4)


def with_children(rows: int) -> Feed:
    """A quarter as many products, each with its stock in four warehouses, which changes as products do."""
    products, stock = reference(rows // 4), composite_key(rows)
    lasting = pa.concat_tables([products.unchanged, products.changed_from])["sku"]

    def own(part: pa.Table) -> pa.Table:
        return part.filter(pc.is_in(part["sku"], lasting)).select(["sku", "warehouse", "stock", "price", "updated_at"])

    parts = {
        field.name: own(part) for field in fields(stock) if isinstance(part := getattr(stock, field.name), pa.Table)
    }
    return replace(products, children=Feed(("sku", "warehouse"), **parts))


def with_lookups(rows: int) -> Feed:
    random = np.random.default_rng(SEED)
    vendors = pa.table({"id": random.permutation(VENDORS) + 1, "number": _vendor_numbers()})
    categories = pa.table({"id": random.permutation(CATEGORIES) + 1, "name": _category_names()})
    lookups = (
        Lookup("vendor_id", "vendor_no", "vendor", "number", vendors),
        Lookup("category_id", "category", "category", "name", categories),
    )
    return replace(reference(rows), lookups=lookups)


def with_bad_values(rows: int) -> Feed:
    """Another 1% of the rows change, but arrive with a stock that is no number."""
    feed, count = reference(rows), rows // 100
    old = feed.unchanged[:count]
    bad = _with(_edited(old), stock=pa.repeat("ask us", count))
    return replace(feed, unchanged=feed.unchanged[count:], rejected_from=old, rejected_to=bad)


def with_refused_rows(rows: int) -> Feed:
    """100 of the changed rows are well formed, but break a constraint of the table."""
    feed = reference(rows)
    refused = feed.changed_to[:100]
    return replace(
        feed,
        changed_from=feed.changed_from[len(refused) :],
        changed_to=feed.changed_to[len(refused) :],
        rejected_from=feed.changed_from[: len(refused)],
        rejected_to=_with(refused, stock=pa.repeat(pa.scalar(-1, pa.int32()), len(refused))),
        constraint="stock >= 0",
    )


def _two_days(
    rows: int, changed: float = 0.01, turnover: float = 0.0025, attributes: int = 0, warehouses: int = 1
) -> Feed:
    changes, moves = int(rows * changed), int(rows * turnover)
    products = _products(rows + moves, attributes, warehouses)
    changed_from = products[2 * moves : 2 * moves + changes]
    return Feed(
        key=("warehouse", "sku") if warehouses > 1 else ("sku",),
        added=products[:moves],
        deleted=products[moves : 2 * moves],
        changed_from=changed_from,
        changed_to=_edited(changed_from),
        unchanged=products[2 * moves + changes :],
        rejected_from=products[:0],
        rejected_to=products[:0],
    )


def _products(count: int, attributes: int, warehouses: int) -> pa.Table:
    random = np.random.default_rng(SEED)

    def numbers(low: int, high: int) -> np.ndarray:
        return random.integers(low, high, count)

    def one_of(choices: list[str] | pa.Array) -> pa.Array:
        return pa.array(choices).take(numbers(0, len(choices)))

    def sometimes(values: pa.Array) -> pa.Array:
        return pc.if_else(random.random(count) < 0.95, values, None)

    # Shuffled, so that any slice of the table is scattered over the whole range of keys.
    sku, warehouse = np.divmod(random.permutation(count), warehouses)
    columns = {"warehouse": pa.array(warehouse + 1, pa.int32())} if warehouses > 1 else {}
    columns |= {
        "sku": _digits(sku * 7 + 1, 10),
        "name": _joined(" ", one_of(_FINISHES), one_of(_ARTICLES), one_of(_SIZES)),
        "description": _joined("", one_of(_USES), ", sold in lots of ", _digits(numbers(1, 1_000), 1)),
        "vendor_no": one_of(_vendor_numbers()),
        "category": one_of(_category_names()),
        "barcode": sometimes(_digits(numbers(0, 10**12), 13)),
        "price": _decimals(numbers(1, 100_000), scale=2),
        "cost": _decimals(numbers(1, 5_000_000), scale=4),
        "stock": pa.array(numbers(0, 5_000), pa.int32()),
        "active": pa.array(random.random(count) < 0.9),
        "released_on": sometimes(pa.array(np.datetime64("2010-01-01") + numbers(0, 5_000))),
        "updated_at": pa.array(np.datetime64("2024-01-01T00:00:00") + numbers(0, 365 * 86_400)),
    }
    kinds = (
        lambda: one_of(_FINISHES),
        lambda: pa.array(numbers(0, 1_000_000), pa.int32()),
        lambda: _decimals(numbers(0, 1_000_000), scale=2),
        lambda: _digits(numbers(0, 100_000), 8),
    )
    columns |= {f"attribute_{n + 1}": sometimes(kinds[n % len(kinds)]()) for n in range(attributes)}
    return pa.table(columns)


def _edited(rows: pa.Table) -> pa.Table:
    random = np.random.default_rng(SEED + 1)
    return _with(
        rows,
        price=_decimals(random.integers(1, 100_000, len(rows)), scale=2),
        stock=pa.array(random.integers(0, 5_000, len(rows)), pa.int32()),
        # Later than any time of day one, so that each of these rows is sure to differ.
        updated_at=pa.array(np.datetime64("2025-01-02T00:00:00") + random.integers(0, 86_400, len(rows))),
    )


def _with(rows: pa.Table, **columns: pa.Array) -> pa.Table:
    return pa.table({name: columns.get(name, rows[name]) for name in rows.column_names})


def _vendor_numbers() -> pa.Array:
    return _digits(np.arange(VENDORS) * 3 + 1, 6)


def _category_names() -> pa.Array:
    return pa.array([f"{_ARTICLES[n % len(_ARTICLES)].title()} {n + 1}" for n in range(CATEGORIES)])


def _digits(numbers: np.ndarray, width: int) -> pa.Array:
    return pc.utf8_lpad(pa.array(numbers).cast(pa.string()), width, "0")


def _decimals(units: np.ndarray, scale: int) -> pa.Array:
    whole, fraction = np.divmod(units, 10**scale)
    return _joined(".", _digits(whole, 1), _digits(fraction, scale)).cast(pa.decimal128(12, scale))


def _joined(separator: str, *parts: pa.Array | str) -> pa.Array:
    return pc.binary_join_element_wise(*parts, separator)

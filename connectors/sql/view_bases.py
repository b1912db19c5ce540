"""Finds the table behind a view, since a delete through the view cascades along the keys that refer to that table."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace

import sqlglot
from sqlglot import exp
from sqlglot.errors import SqlglotError

from ..protocols import OnDelete, Referrer


@dataclass(frozen=True)
class ViewBase:
    """The table or view whose rows a view shows. Of a join, which only a trigger can delete from, the first."""

    schema: str | None
    name: str
    columns: Mapping[str, str]  # by the base's name for it, each column that the view shows unchanged
    is_filtered: bool

    def seen_through(self, view_schema: str | None, view: str, referrers: Iterable[Referrer]) -> list[Referrer]:
        """The keys that refer to the base, as if they referred to the view. `schema` must be known."""
        found = []
        for referrer in referrers:
            referenced = self._shown_as(referrer.referenced)
            if referenced is None:
                found.append(replace(referrer, readable=False))
                continue
            referrer = replace(referrer, referenced=referenced)
            columns = self._shown_as(referrer.columns)
            is_own = (referrer.schema, referrer.table) == (self.schema, self.name)
            if is_own and columns and referrer.on_delete == OnDelete.CASCADE:
                # It leads to other rows of the view, and past a filter to rows that only the base has.
                found.append(replace(referrer, schema=view_schema, table=view, columns=columns, readable=True))
                if not self.is_filtered:
                    continue
            found.append(referrer)
        return found

    def _shown_as(self, columns: tuple[str, ...]) -> tuple[str, ...] | None:
        if all(name in self.columns for name in columns):
            return tuple(self.columns[name] for name in columns)
        return None


def base_of(definition: str, dialect: str) -> ViewBase | None:
    """The base in a view's query as its database spells it, with every column written out. None if it is unclear."""
    try:
        query = sqlglot.parse_one(definition, dialect=dialect)
    except SqlglotError:
        return None
    clause = next((node for node in query.iter_expressions() if isinstance(node, exp.From)), None)
    if clause is None or not isinstance(query, exp.Select) or query.ctes:
        return None
    table = clause.this
    while isinstance(table, exp.Subquery):  # the brackets around a join
        table = table.this
    if not isinstance(table, exp.Table) or not table.name or table.alias_column_names:
        return None
    columns: dict[str, str] = {}
    for selected in query.expressions:
        value = selected.unalias()
        if isinstance(value, exp.Column) and value.table in ("", table.alias_or_name):
            columns.setdefault(value.name, selected.alias_or_name)
    return ViewBase(table.db or None, table.name, columns, is_filtered=bool(query.find(exp.Where, exp.Join)))

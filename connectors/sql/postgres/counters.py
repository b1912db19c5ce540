"""PostgreSQL's own count of the rows that a transaction has deleted, table by table. It leaves out TRUNCATE."""

from collections import Counter

from ..database import Database, TableName
from ..uncounted import EMPTIED, Reach, UncountedTables

# In `tgtype`, 8 stands for DELETE and 16 for UPDATE. In `ev_type`, they are 4 and 2.
_HAS_DELETE_TRIGGERS = """
    SELECT EXISTS (SELECT FROM pg_trigger WHERE NOT tgisinternal AND tgtype & (8 | 16) > 0)
        OR EXISTS (SELECT FROM pg_rewrite WHERE ev_type IN ('4', '2')) AS answer
"""
_DELETES = """
    SELECT CAST(nspname AS text) AS schema, CAST(c.relname AS text) AS name, n_tup_del - n_tup_ins AS lost
    FROM pg_stat_xact_user_tables JOIN pg_class c ON c.oid = coalesce(pg_partition_root(relid), relid)
    JOIN pg_namespace n ON n.oid = relnamespace WHERE n_tup_del <> n_tup_ins AND relpersistence <> 't'
"""
# The statistics of a table may be missing, or older than a TRUNCATE. Its files show whether it is empty.
_SIZE = """
    SELECT has_schema_privilege(n.oid, 'USAGE') AND has_any_column_privilege(c.oid, 'SELECT')
            AND NOT row_security_active(c.oid) AS may_count,
        (SELECT CAST(coalesce(sum(greatest(p.reltuples, pg_stat_get_live_tuples(p.oid), 1)), 0) AS bigint)
            FROM pg_class p WHERE p.oid IN (SELECT c.oid UNION SELECT relid FROM pg_partition_tree(c.oid))
                AND pg_relation_size(p.oid) > 0) AS estimate
    FROM pg_class c JOIN pg_namespace n ON n.oid = relnamespace WHERE nspname = {} AND relname = {}
"""
_TABLES = """
    SELECT CAST(t.oid AS bigint) AS id, CAST(nspname AS text) AS schema, CAST(c.relname AS text) AS name
    FROM pg_class t JOIN pg_class c ON c.oid = coalesce(pg_partition_root(t.oid), t.oid)
    JOIN pg_namespace n ON n.oid = c.relnamespace WHERE t.relkind = 'r' AND t.relpersistence <> 't'
"""
_LOCKED = """
    SELECT CAST(relation AS bigint) AS id FROM pg_locks
    WHERE pid = pg_backend_pid() AND locktype = 'relation' AND mode = 'AccessExclusiveLock'
"""


class TruncatedTables(UncountedTables):
    """The tables that a trigger has truncated or dropped. Either leaves the transaction with an exclusive lock."""

    def __init__(self, database: Database) -> None:
        self._database = database
        # Read beforehand, since a dropped table has no name any more.
        self._names = {id: (schema, name) for id, schema, name in database.all_rows(_TABLES)}

    def reached(self, counted: Counter[TableName]) -> Reach:
        locked = frozenset(self._names[id] for (id,) in self._database.all_rows(_LOCKED) if id in self._names)
        return Reach(locked, if_emptied=EMPTIED)


def has_delete_triggers(database: Database) -> bool:
    """Whether any table or view has a trigger or a rule on DELETE, or on the UPDATE of a soft delete."""
    return database.one_row(_HAS_DELETE_TRIGGERS)[0]


def count_deletes(database: Database) -> Counter[TableName]:
    counts: Counter[TableName] = Counter()
    for schema, name, lost in database.all_rows(_DELETES):
        counts[schema, name] += lost
    return counts


def count_rows(database: Database, name: TableName) -> int:
    """The table's number of rows, or an estimate if the role may not read them all. One that is gone has none."""
    found = database.all_rows(_SIZE.format(database.marker(0), database.marker(1)), name)
    if not found:
        return 0
    may_count, estimate = found[0]
    if may_count:
        return Database.count_rows(database, name)
    return estimate

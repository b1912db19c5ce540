"""The catalogs of views, routines and triggers in the databases that Syncline has no dialect of its own for."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from ..databases import StoredSql

COLUMNS = ["kind", "owner", "name", "line", "body"]
NAMES_AT_ONCE = 500  # Oracle takes 1,000 in a list
# A synonym is given as a view of what it stands for, and as a routine that calls that.
_SQL_SERVER = """
    SELECT CASE WHEN o.type = 'V' THEN 'view' ELSE 'routine' END AS "kind", SCHEMA_NAME(o.schema_id) AS "owner",
        o.name AS "name", 1 AS "line", m.definition AS "body"
    FROM sys.objects o LEFT JOIN sys.sql_modules m ON m.object_id = o.object_id
    WHERE o.type IN ('V', 'P', 'PC', 'FN', 'IF', 'TF', 'FS', 'FT') AND lower(o.name) IN ({names})
    UNION ALL
    SELECT 'synonym', SCHEMA_NAME(schema_id), name, 1, base_object_name
    FROM sys.synonyms WHERE lower(name) IN ({names})
"""
_ORACLE = """
    SELECT * FROM (
        SELECT 'view' AS "kind", owner AS "owner", view_name AS "name", 1 AS "line",
            CASE WHEN text_length <= 4000 THEN text_vc END AS "body"
        FROM all_views WHERE lower(view_name) IN ({names})
        UNION ALL
        SELECT 'routine', o.owner, o.object_name, s.line, s.text
        FROM all_objects o LEFT JOIN all_source s ON s.owner = o.owner AND s.name = o.object_name
            AND s.type IN ('FUNCTION', 'PROCEDURE', 'PACKAGE BODY')
        WHERE o.object_type IN ('FUNCTION', 'PROCEDURE', 'PACKAGE') AND lower(o.object_name) IN ({names})
        UNION ALL
        SELECT 'synonym', owner, synonym_name, 1, table_owner || '.' || table_name
        FROM all_synonyms WHERE lower(synonym_name) IN ({names}) AND table_owner <> 'SYS'
    ) found WHERE "owner" <> 'SYS'
"""
_STANDARD = """
    SELECT 'view' AS "kind", TABLE_SCHEMA AS "owner", TABLE_NAME AS "name", 1 AS "line", VIEW_DEFINITION AS "body"
    FROM INFORMATION_SCHEMA.VIEWS
    WHERE lower(TABLE_NAME) IN ({names}) AND lower(TABLE_SCHEMA) NOT IN ('information_schema', 'pg_catalog', 'sys')
    UNION ALL
    SELECT 'routine', ROUTINE_SCHEMA, ROUTINE_NAME, 1, ROUTINE_DEFINITION
    FROM INFORMATION_SCHEMA.ROUTINES
    WHERE lower(ROUTINE_NAME) IN ({names}) AND lower(ROUTINE_SCHEMA) NOT IN ('information_schema', 'pg_catalog', 'sys')
"""
_SQL_SERVER_TRIGGERS = """
    SELECT 'trigger' AS "kind", SCHEMA_NAME(o.schema_id) AS "owner", t.name AS "name", 1 AS "line",
        m.definition AS "body"
    FROM sys.triggers t JOIN sys.objects o ON o.object_id = t.parent_id
    LEFT JOIN sys.sql_modules m ON m.object_id = t.object_id
    WHERE t.is_disabled = 0 AND lower(o.name) IN ({names})
"""
_ORACLE_TRIGGERS = """
    SELECT 'trigger' AS "kind", t.owner AS "owner", t.trigger_name AS "name", s.line AS "line", s.text AS "body"
    FROM all_triggers t LEFT JOIN all_source s ON s.owner = t.owner AND s.name = t.trigger_name AND s.type = 'TRIGGER'
    WHERE t.status = 'ENABLED' AND t.owner <> 'SYS' AND lower(t.table_name) IN ({names})
"""
_STANDARD_TRIGGERS = """
    SELECT 'trigger' AS "kind", EVENT_OBJECT_SCHEMA AS "owner", TRIGGER_NAME AS "name", 1 AS "line",
        ACTION_STATEMENT AS "body"
    FROM INFORMATION_SCHEMA.TRIGGERS WHERE lower(EVENT_OBJECT_TABLE) IN ({names})
"""
_WRAPPED = re.compile(r"(?i)\bwrapped\s*\n")  # Oracle's word before a text that it has made unreadable


@dataclass(frozen=True)
class Catalog:
    """Queries for definitions, whose rows have the COLUMNS. One definition may take several."""

    query: str  # for the views and routines that have the `{names}`
    triggers: str  # for those on the tables that have them
    cut_length: int | None = None  # at which it may have cut a text

    def definitions(self, rows: Sequence[Mapping[str, Any]]) -> list[StoredSql]:
        """Each counts as visible, since nothing tells the default schema."""
        lines: dict[tuple[str, str, str], list[str]] = {}
        for row in sorted(rows, key=lambda row: float(row["line"] or 0)):
            identity = (row["kind"].strip(), row["owner"].lower(), row["name"].lower())
            lines.setdefault(identity, []).append(row["body"] or "")
        found = []
        for (kind, schema, name), texts in lines.items():
            body = "".join(texts)
            if not all(texts) or len(body) == self.cut_length or _WRAPPED.search(body):
                body = ""
            if kind == "view":
                found.append(StoredSql(True, schema, name, True, (), body))
                continue
            if kind == "synonym":
                found.append(StoredSql(True, schema, name, True, (), f"SELECT * FROM {body}"))
            found.append(StoredSql(False, schema, name, True, (), body, is_opaque=True))
        return found


CATALOGS = (
    Catalog(_SQL_SERVER, _SQL_SERVER_TRIGGERS),
    Catalog(_ORACLE, _ORACLE_TRIGGERS),
    Catalog(_STANDARD, _STANDARD_TRIGGERS, cut_length=4000),
)

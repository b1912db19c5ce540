"""The Syncline project for a piece of work, with no more settings than a user would write."""

from pathlib import Path
from typing import Any

from ruamel.yaml import YAML

from .database import Database
from .feed import Feed
from .work import CHILD_TABLE, TABLE, Site

JOB = "products"


def write_project(site: Site) -> None:
    if isinstance(site.source, Path):
        connection = {"type": "files", "path": str(site.source.parent)}
        source = {"files": site.source.name}
    else:
        connection = {"type": "sql", "url": site.source.url}
        source = {"table": TABLE}
    keys: dict[str, Any] = {"fields": _fields(site.feed)} if site.feed.lookups else {}
    if site.feed.children:
        rows = {"files": Path(site.source_of(CHILD_TABLE)).name, "match": {"sku": "sku"}}
        keys["children"] = [{"table": CHILD_TABLE, "rows": rows, "parent": ["sku"]}]
    write_job(site.folder, connection, source, site.target, delete="remove", **keys)


def write_job(folder: Path, connection: dict[str, Any], source: dict[str, Any], target: Database, **keys: Any) -> None:
    """A project whose one job has one step, with these further keys."""
    connections = {"erp": connection, "shop": {"type": "sql", "url": target.url}}
    step = {"source": {"connection": "erp", **source}, "target": {"connection": "shop", "table": TABLE}, **keys}
    write_steps(folder, connections, [step])


def write_steps(folder: Path, connections: dict[str, Any], steps: list[dict[str, Any]]) -> None:
    (folder / "jobs").mkdir()
    YAML().dump({"connections": connections}, folder / "syncline.yaml")
    YAML().dump({"steps": steps}, folder / "jobs" / f"{JOB}.yaml")


def _fields(feed: Feed) -> dict[str, Any]:
    looked_up = {lookup.source for lookup in feed.lookups}
    return {name: name for name in feed.unchanged.column_names if name not in looked_up} | {
        lookup.field: {"lookup": lookup.table, "match": {lookup.column: lookup.source}} for lookup in feed.lookups
    }

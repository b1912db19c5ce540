"""The Syncline project for a piece of work, with no more settings than a user would write."""

from pathlib import Path
from typing import Any

from ruamel.yaml import YAML

from .feed import Feed
from .work import TABLE, Site

JOB = "products"


def write_project(site: Site) -> None:
    if isinstance(site.source, Path):
        connection = {"type": "files", "path": str(site.source.parent)}
        source = {"connection": "erp", "files": site.source.name}
    else:
        connection = {"type": "sql", "url": site.source.url}
        source = {"connection": "erp", "table": TABLE}
    connections = {"erp": connection, "shop": {"type": "sql", "url": site.target.url}}
    step = {"source": source, "target": {"connection": "shop", "table": TABLE}, "delete": "remove"}
    if site.feed.lookups:
        step["fields"] = _fields(site.feed)
    (site.folder / "jobs").mkdir()
    YAML().dump({"connections": connections}, site.folder / "syncline.yaml")
    YAML().dump({"steps": [step]}, site.folder / "jobs" / f"{JOB}.yaml")


def _fields(feed: Feed) -> dict[str, Any]:
    looked_up = {lookup.source for lookup in feed.lookups}
    return {name: name for name in feed.unchanged.column_names if name not in looked_up} | {
        lookup.field: {"lookup": lookup.table, "match": {lookup.column: lookup.source}} for lookup in feed.lookups
    }

"""The steps of a refresh: each loads one entity, perhaps with its content, collections and lines."""

import re
from dataclasses import dataclass
from typing import Any
from unicodedata import normalize

from ..names import loosely
from . import clauses, suggestions
from .draft import Draft
from .export import FieldMap, Step
from .fields import Mapped, Spec, flagged_key, lookup_of, map_fields, short
from .layout import Block
from .questions import Entity
from .sources import source_of

_DELETES = {"Ignore": None, "DeleteRecord": "remove", "SetField": "set"}
_DEFAULT_BATCH, _MAX_BATCH = 50, 1000

_CLOCK = re.compile(r"(?i)\b(getdate|curdate|now)\(\)|\b(current_date|sysdate)\b")
_DAYS_BACK = re.compile(
    r"(?i)((?:getdate\(\)|curdate\(\)\}?|now\(\)\}?|current_date|sysdate)\s*-\s*|dateadd\(\s*(?:day|dd|d)\s*,\s*-\s*)(\d+)"
)


@dataclass(frozen=True)
class Load:
    origin: Step
    entity: str
    mapped: Mapped
    step: Block
    further: list[Block]  # the steps for its collections


def load_of(origin: Step, name: str, draft: Draft) -> Load | None:
    entity_name = suggestions.entity_name(origin.object_name.strip())
    entity = draft.entity(entity_name, flagged_key(origin))
    if (mapped := map_fields(origin, entity, draft)) is None:
        draft.lose(f"The step is left out: it maps neither the key of {entity_name} nor a dataset key.")
        return None
    source, hook = source_of(origin, draft)
    step = Block({"name": name, "source": source, "on_rows": hook})
    step |= {"target": {"connection": draft.connection("shop")[0], "table": entity.table}, "key": mapped.key}
    step |= {"mode": "update" if origin.only_update_existing_records else None, "fields": short(mapped.fields)}
    step |= {"children": [], "delete": _delete(origin, entity, mapped, draft), **_handling(draft)}
    step.comments += filter(None, [mapped.remark])
    load = Load(origin, entity_name, mapped, step, [])
    for kind, one in mapped.related:
        (_add_content if kind == "content" else _add_collection)(load, one, entity, draft)
    return load


def _handling(draft: Draft) -> dict[str, Any]:
    size = draft.job.refresh_batch_size
    return {
        "duplicates": "last",  # Optimizely writes one row after another
        "compare": "snapshot" if draft.job.use_delta_data_set else None,
        "chunking": None if size in (0, _DEFAULT_BATCH) else {"size": min(size, _MAX_BATCH)},
    }


def _delete(origin: Step, entity: Entity, mapped: Mapped, draft: Draft) -> Any:
    if loosely(origin.delete_action) == "update":
        draft.lose("The delete action Update is left out, since it does not say what to update. Add `delete`.")
        return None
    if not (action := draft.choose("DeleteAction", origin.delete_action, _DELETES, "Ignore")):
        return None
    name, value = origin.delete_action_field_to_set.strip(), origin.delete_action_value_to_set
    if any(kind == "collection" for kind, _ in mapped.related):
        draft.lose("Its delete action is left out, since it may mean the rows or their collection. Add `delete`.")
        return None
    if action == "set" and not name:
        draft.lose("Its delete action is left out, since it names no field to set.")
        return None
    if not draft.job.use_delta_data_set:
        draft.lose("Deletes reach only rows that this step has read. For the whole table, give `delete` `scope: all`.")
    delete: dict[str, Any] = {}
    if action == "set":
        name = next((column for column in mapped.fields if loosely(column) == loosely(name)), name)
        is_date = re.search("(On|Date|DateTime)$", name) or loosely(name) == "deactivateon"
        delete["set"] = {entity.column(name[0].upper() + name[1:]): "now" if is_date else value}
    if percent := draft.job.max_deactivation_percent:
        delete["max_percent"] = min(percent, 100)
    return delete or "remove"


def _add_content(load: Load, one: FieldMap, entity: Entity, draft: Draft) -> None:
    """The map lists the text's column, then its language, persona and device: each a column or a constant."""
    column, *variant = (*(part.strip() for part in one.from_property.split(",")), "", "", "")
    parts = ["Language", "Persona", "Device"]
    name = load.entity + one.to_property.strip().removesuffix("Manager")
    content = draft.entity(name, [f"{load.entity}Id", *parts])
    selected = set(map(loosely, clauses.column_names(load.origin.select_clause)))
    fields: dict[str, Spec] = {}
    for part, text in zip(parts, variant, strict=False):
        if loosely(part) in map(loosely, content.key):
            is_column = text and loosely(text) in selected
            fields[content.column(part)] = {"from": text, "default": ""} if is_column else {"value": text}
        elif text:
            draft.lose(f"The {part.lower()} '{text}' of {one.to_property} is left out: it is not in the key of {name}.")
    key, parent = list(fields), content.column(load.entity, f"{load.entity}Id")
    fields[content.column("Html")] = {"from": column} | ({} if one.overwrite else {"overwrite": "never"})
    if key and all("value" in fields[part] for part in key):
        child = {"table": content.table, "rows": {"from": column}, "parent": parent, "key": key}
        load.step["children"].append(child | {"fields": short(fields)})
    else:
        _add_step(load, name, content, {parent: _own_row(load, entity)} | fields, [parent, *key], draft)


def _add_collection(load: Load, one: FieldMap, entity: Entity, draft: Draft) -> None:
    """The source has a row for each pair."""
    member = suggestions.singular(one.to_property.strip())
    if lookup := lookup_of(one, draft.referred(member), True, draft):
        link = draft.entity(load.entity + member, [f"{load.entity}Id", f"{member}Id"])
        key = [link.column(name, f"{name}Id") for name in (load.entity, member)]
        _add_step(
            load, one.to_property, link, dict(zip(key, (_own_row(load, entity), lookup), strict=True)), key, draft
        )


def _own_row(load: Load, entity: Entity) -> Spec:
    return {"lookup": entity.table, "match": short({name: load.mapped.fields[name] for name in load.mapped.key})}


def _add_step(load: Load, name: str, entity: Entity, fields: dict[str, Spec], key: list[str], draft: Draft) -> None:
    step = Block({"name": f"{load.step['name']}-{slug(name)}", "source": _shared(load.step, "source")})
    step |= {"on_rows": load.step["on_rows"], "target": load.step["target"] | {"table": entity.table}, "key": key}
    load.further.append(Block(step | {"fields": short(fields), **_handling(draft)}))


def _shared(step: Block, key: str) -> Block:
    if not isinstance(step[key], Block):
        step[key] = Block(step[key], anchor=f"{step['name']}-{key}")
    return step[key]


def slug(name: str) -> str:
    name = normalize("NFC", re.sub("(?<=[A-Za-z])[\u0300-\u036f]+", "", normalize("NFD", name)))  # é is e
    return re.sub(r"[\W_]+", "-", name).strip("-").lower()[:60]


def with_children(loads: list[Load], draft: Draft) -> list[Load]:
    """Delete Children empties a header's lines, for a later step to fill. Here they are its `children`."""
    folded = []
    for number, header in enumerate(loads):
        if not header.origin.delete_children:
            continue
        draft.step, found = header.step["name"], {}
        for lines in loads[number + 1 :]:
            if (child := _child(header, lines)) and found.setdefault(lines.entity, child) is child:
                if not _keep_both(header, lines, child):
                    folded.append(lines)
                header.step["children"].append(child)
                if child.get("delete") == "ignore":
                    draft.lose(f"Lines of '{lines.step['name']}' are never removed: they are filtered by today's date.")
        if not found:
            draft.lose("DeleteChildren is left out: no later step loads this one's lines by its key.")
    return [load for load in loads if not any(load is other for other in folded)]


def _child(header: Load, lines: Load) -> Block | None:
    parent = next((name for name in lines.mapped.key if lines.mapped.lookups.get(name) == header.entity), None)
    if parent is None or lines.entity == header.entity or lines.step["on_rows"] or len(lines.mapped.key) == 1:
        return None
    theirs, match = {loosely(name): header.mapped.fields[name].get("from") for name in header.mapped.key}, {}
    for name, column in lines.mapped.fields[parent]["match"].items():
        if not isinstance(column, str) or not theirs.get(loosely(name)):
            return None
        match[column] = theirs[loosely(name)]
    source = {key: value for key, value in lines.step["source"].items() if key != "narrow"}
    if source.get("where"):
        source["where"] = _a_day_wider(source["where"])
    child = Block({"table": lines.step["target"]["table"], "rows": source | {"match": match}, "parent": parent})
    child["key"] = [name for name in lines.mapped.key if name != parent]
    child["fields"] = {name: spec for name, spec in lines.step["fields"].items() if name != parent}
    where = source.get("where") or ""
    if _CLOCK.search(where) and not _DAYS_BACK.search(where):  # a line that only grew old would be removed
        child["delete"] = "ignore"
        child.comments.append(f"From the step '{lines.step['name']}'.")
        return child
    child.comments.append(f"From the step '{lines.step['name']}'. Lines that the source no longer has are removed.")
    return child


def _a_day_wider(where: str) -> str:
    """Lines are read a moment after their headers. A header at the edge of a look-back must still find its own."""
    return _DAYS_BACK.sub(lambda found: f"{found[1]}{int(found[2]) + 1}", where)


def _keep_both(header: Load, lines: Load, child: Block) -> bool:
    """Children are loaded only under parents that were read. A step that may reach further stays, too."""
    does_more = lines.further or any(lines.step[key] for key in ("children", "delete", "mode"))
    if not does_more and clauses.implies(lines.origin.where_clause, header.origin.where_clause):
        return False
    if "narrow" not in lines.step["source"]:
        own = {key: value for key, value in child["rows"].items() if value != lines.step["source"].get(key)}
        child["rows"] = {"<<": _shared(lines.step, "source"), **own}
    child["fields"] = Block(child["fields"], anchor=f"{lines.step['name']}-fields")
    lines.step["fields"] = {child["parent"]: lines.step["fields"][child["parent"]], "<<": child["fields"]}
    lines.step.comments.append(f"For the lines of rows that '{header.step['name']}' does not read.")
    return True

"""What the beginning of an XML file shows: its columns, and which of its elements are the records."""

import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from difflib import get_close_matches
from functools import cache
from typing import Any

from ....definitions.errors import SynclineError
from ....definitions.names import loosely
from .names import NAME, Names
from .parsing import etree, prefix_of
from .tags import RecordPath

_XML = "http://www.w3.org/XML/1998/namespace"
_LOOKED_AT = 50  # elements of each kind

Outline = dict[tuple[str, ...], list[Any]]  # the elements, by their path from the root


def stated_records(text: str, file: str) -> RecordPath:
    if not re.fullmatch(f"/{{0,2}}{NAME}(/{NAME})*", text):
        raise SynclineError(
            f"{file}: `records` must be an element's name or a path such as Orders/Order, and '{text}' is neither. "
            "To leave some records out, use `where`."
        )
    return RecordPath(tuple(text.lstrip("/").split("/")), text.startswith("/") and not text.startswith("//"))


def leaf_paths(elements: Iterable[Any], names: Names | None = None) -> list[str]:
    """Each in its first spelling, if the document's `names` are given."""
    firsts: dict[str, str] = {}
    for path in dict.fromkeys(path for element in elements for path in _leaves(element, "")):
        firsts.setdefault(names.key(path) if names else path, path)
    return list(firsts.values())


def obvious_records(roots: Iterable[Any], wanted: Sequence[str], file: str, names: Names | None = None) -> RecordPath:
    """The elements under which most of the wanted paths appear, in the first batch that has any."""
    outline: Outline = {}
    matched: dict[tuple[str, ...], int] = {}
    for root in roots:
        found = _outline(root, names)
        matched = {path: _score(elements, wanted) for path, elements in found.items()}
        if any(matched.values()):
            outline = found
            break
        outline = max(outline, found, key=len)
    else:
        if len(outline) <= 1:
            return RecordPath(())
    repeating = [path for path, elements in outline.items() if _repeat(elements)]
    scores = {path: (matched.get(path, 0), path in repeating) for path in outline}
    highest = max(scores.values())
    best = [path for path, score in scores.items() if score == highest]
    if not highest[0]:
        best = [path for path in repeating if not any(path[:size] in repeating for size in range(len(path)))]
    if len(best) != 1:
        candidates = best or [path for path, elements in outline.items() if len(elements[0]) or elements[0].attrib]
        shown = ", ".join(_shortest(path, outline) for path in candidates[:10])
        raise SynclineError(
            f"{file}: it is not obvious which elements are the records. Set `records` to one of: {shown}."
        )
    return stated_records(_shortest(best[0], outline), file)


def likely_typo(root: Any, records: RecordPath, stated: str, file: str) -> SynclineError | None:
    """For a file without the stated records. An empty list, or one of another kind, is no mistake."""
    outline = _outline(root)
    name = records.names[-1]
    near: dict[str, tuple[str, ...]] = {}
    for path, elements in outline.items():
        found, meant = (text.rpartition(":")[2].casefold() for text in (path[-1], name))
        has_content = len(path) > 1 and (len(elements) > 1 or len(elements[0]) or elements[0].attrib)
        # An empty day's file may still have Orders, or OrderHeader.
        if found == meant or (has_content and (len(elements) > 1 or not found.startswith(meant))):
            near.setdefault(found, path)
    for found in get_close_matches(name.rpartition(":")[2].casefold(), near, n=1, cutoff=0.7):
        meant = _shortest(near[found], outline)
        return SynclineError(f"{file} has no element '{stated}', which `records` names. Did you mean '{meant}'?")
    return None


def _outline(root: Any, names: Names | None = None) -> Outline:
    firsts: dict[str, str] = {}

    @cache
    def first_spelling(tag: str) -> str:
        name = _spelled(tag)
        return firsts.setdefault(names.key(name) if names else name, name)

    outline: Outline = defaultdict(list)
    paths: dict[Any, tuple[str, ...]] = {None: ()}
    for element in root.iter(etree.Element):
        paths[element] = path = (*paths[element.getparent()], first_spelling(element.tag))
        outline[path].append(element)
    return outline


def _repeat(elements: list[Any]) -> bool:
    return len({element.getparent() for element in elements}) < len(elements)


def _score(elements: list[Any], wanted: Sequence[str]) -> int:
    own = {loosely(path) for path in leaf_paths(elements[:_LOOKED_AT])}
    return sum(loosely(re.sub(r"\[[^][]*\]", "", path)) in own for path in set(wanted))


def _shortest(path: tuple[str, ...], outline: Outline) -> str:
    for size in range(1, len(path) + 1):
        if sum(other[-size:] == path[-size:] for other in outline) == 1:
            return "/".join(path[-size:])
    return "/" + "/".join(path)


def _leaves(element: Any, path: str) -> Iterator[str]:
    above = f"{path}/" if path else ""
    children = list(element.iterchildren(etree.Element))
    if not children and (path or element.text or not element.attrib):
        yield path or "."
    for attribute in element.attrib:
        yield f"{above}@{_spelled(attribute)}"
    for child in children:
        yield from _leaves(child, above + _spelled(child.tag))


def _spelled(name: str) -> str:
    """As the document writes it."""
    if not name.startswith("{"):
        return name
    namespace, _, local = name[1:].partition("}")
    return f"{'xml' if namespace == _XML else prefix_of(namespace)}:{local}"

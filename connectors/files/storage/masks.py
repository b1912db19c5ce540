"""Which files a mask names, and in which order."""

import posixpath
import re
from collections.abc import Iterator, Sequence
from fnmatch import fnmatchcase
from functools import cache
from pathlib import PurePosixPath

from ..name_dates import with_year_first
from .base import Entry, Store

_EXTENSIONS = re.compile(r"(?<=[^/])(\.[a-z]\w*\.(gz|zip)|\.[^./]+)$", re.IGNORECASE)


class OneFile:
    """Lists like a store that holds just this."""

    def __init__(self, name: str) -> None:
        path = PurePosixPath(name)
        steps = {path: "file"} | dict.fromkeys(path.parents[:-1], "directory")
        self._inside = {posixpath.dirname(step): Entry(str(step), 0, 0, (), kind) for step, kind in steps.items()}

    def entries(self, folder: str) -> list[Entry]:
        return [self._inside[folder]] if folder in self._inside else []

    def entry(self, name: str) -> Entry | None:
        return next((entry for entry in self._inside.values() if entry.name == name), None)


def matching(store: Store | OneFile, mask: str, skipped: Sequence[str]) -> list[Entry]:
    whole, entries = PurePosixPath(mask), cache(store.entries)
    left_out = {str(PurePosixPath(folder)) for folder in skipped if not whole.is_relative_to(folder)}

    def inside(folder: str) -> Iterator[tuple[str, Entry]]:
        for entry in entries(folder):
            own = posixpath.basename(entry.name)
            if own and (own in whole.parts or not is_temporary(own)):
                yield own, entry

    def walk(folder: str, part: str, *rest: str) -> Iterator[Entry]:
        if folder in left_out:
            return
        if part == "**":
            yield from walk(folder, *(rest or ["*"]))
            for _, entry in inside(folder):
                if entry.kind == "directory" and not entry.is_link:  # a link may lead in a circle
                    yield from walk(entry.name, part, *rest)
        elif has_wildcards(part):
            for entry in (entry for own, entry in inside(folder) if fits(own, part)):
                if not rest:
                    yield entry
                elif entry.kind == "directory":
                    yield from walk(entry.name, *rest)
        elif rest:
            yield from walk(posixpath.join(folder, part), *rest)
        elif entry := store.entry(posixpath.join(folder, part)):
            yield entry

    found = {entry.name: entry for entry in walk("", *whole.parts) if entry.kind == "file"}
    names = [str(whole)] if str(whole) in found else possible_orders(list(found))[0]
    return [found[name] for name in names]


def has_wildcards(mask: str) -> bool:
    return bool(re.search(r"[*?\[]", mask))


def fits(name: str, mask: str) -> bool:
    return name == mask or fnmatchcase(name, mask)


def is_temporary(name: str) -> bool:
    """Editors and uploads in progress leave hidden files and lock files, which only their own name matches."""
    return name[0] in ".~"


def numbered(name: str, number: int) -> str:
    """feed.csv.gz, feed.2.csv.gz, and so on."""
    stem, extensions = split_extensions(name)
    return f"{stem}.{number}{extensions}" if number > 1 else name


def split_extensions(name: str) -> tuple[str, str]:
    start = found.start() if (found := _EXTENSIONS.search(name)) else len(name)
    return name[:start], name[start:]


def possible_orders(names: Sequence[str]) -> list[list[str]]:
    """The names from first to last. There are several orders where day and month cannot be told apart."""
    orders = []
    for rewritten in with_year_first(names):
        pairs = sorted(zip(map(name_order, rewritten), names, strict=True))
        orders.append([name for _, name in pairs])
    return orders


def name_order(name: str) -> tuple[list[tuple[str, int]], str]:
    """Numbers count by value, so that feed_10 comes after feed_9. And feed.2.csv comes after feed.csv."""
    stem, extensions = split_extensions(name)
    pieces = re.findall("([^0-9]*)([0-9]{0,99})", f"{stem}\0{extensions}")
    return [(text, int(digits or -1)) for text, digits in pieces], name

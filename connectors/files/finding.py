"""Finds the files that masks name, once they are whole."""

import time
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from pathlib import PurePosixPath

from ...definitions.errors import suggestion
from ...definitions.step import WaitFor
from .folder import File, Folder, FolderError
from .storage.masks import OneFile, matching
from .uploads import upload_in_progress


@dataclass(frozen=True)
class Match:
    mask: str
    files: list[File]
    unready: list[File] = field(default_factory=list)
    place: str = ""  # where they were looked for
    near: Sequence[str] = ()  # the names that are there, when none matches
    uploads: Mapping[str, str] = field(default_factory=dict)  # by name, why an unready file seems to be on its way
    order: Sequence[str] = ()  # the names of all its files, ready or not

    @property
    def problem(self) -> str:
        if self.unready:
            name = self.unready[0].name
            why = f": {self.uploads[name]}" if name in self.uploads else " by `wait_for`"
            return f"{name} in {self.place} is not ready{why}"
        return f"no file in {self.place} matches '{self.mask}'"

    def before_uploads(self) -> "Match":
        """For files that are taken in turn. One that overtook an upload would be overwritten by its older values."""
        first = next((file for file in self.unready if file.name in self.uploads), None)
        if first is None:
            return self
        ahead = self.order[: self.order.index(first.name)]
        behind = [file for file in self.files if file.name not in ahead]
        return replace(
            self, files=[file for file in self.files if file.name in ahead], unready=[*self.unready, *behind]
        )

    @property
    def hint(self) -> str:
        return "" if self.unready else suggestion(PurePosixPath(self.mask).name, self.near, "files there") + " "


def match(folder: Folder, mask: str, wait_for: WaitFor | None, skipped: Sequence[str]) -> Match:
    found = folder.find(mask, skipped)
    markers = {file.name: name for file in found if wait_for and (name := wait_for.marker_of(file.name))}
    names = set(markers.values())
    if names:
        found = [file for file in found if file.name not in names]
    there = folder.holds({markers[file.name] for file in found}) if names else set()
    ready = []
    unready = []
    beside = []
    uploads = {}
    for file in found:
        is_old = not (wait_for and wait_for.age) or time.time() - file.modified >= wait_for.age.total_seconds()
        if not is_old or (names and markers[file.name] not in there):
            unready.append(file)
            continue
        reason = upload_in_progress(folder, file, wait_for)
        if reason:
            uploads[file.name] = reason
            unready.append(file)
        else:
            ready.append(file)
    if not found:
        with suppress(FolderError):  # a link cannot be listed
            beside = folder.find(str(PurePosixPath(mask).with_name("*")), skipped)
    near = [PurePosixPath(file.name).name for file in beside]
    return Match(mask, ready, unready, folder.shown, near, uploads, [file.name for file in found])


def matches_name(mask: str, name: str) -> bool:
    """Whether the mask would find a file of this name."""
    return bool(matching(OneFile(name), mask, ()))


def marker_of(folder: Folder, file: File, wait_for: WaitFor | None) -> File | None:
    name = wait_for.marker_of(file.name) if wait_for else None
    return named(folder, name) if name else None


def named(folder: Folder, name: str) -> File | None:
    """The file of just this name, which is no mask."""
    return next((one for one in folder.find(name) if one.name == name), None)

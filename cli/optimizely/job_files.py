"""Imported job files. Each one's head says which job it is, and whether it has been edited since."""

import re
from dataclasses import dataclass
from typing import Any

from xxhash import xxh32_hexdigest

from ...definitions.todo import TAG
from .draft import Draft
from .layout import comment, document, inline, one_line

_STAMP = re.compile(r"^# optimizely (?P<identity>\S+) (?P<checksum>[0-9a-f]{8})\b.*\n", re.MULTILINE)
_WAITING = re.compile(rf"^waits_for: {TAG} .*\n", re.MULTILINE)


@dataclass(frozen=True)
class ImportedFile:
    """What an import does to one job's file."""

    word: str  # written, updated, unchanged, kept, waiting or conflict
    text: str  # for the job's file, or in a conflict for the one beside it


def text_of(content: dict[str, Any], draft: Draft, file: str) -> str:
    """The text of a job's file: its stamp, its open questions, its losses as comments, and its content."""
    head = comment(f"Imported from Optimizely: {draft.job.name}")
    if draft.losses:
        head.append("# Not carried over:")
    for loss in draft.losses:
        head += comment(str(loss), first="# - ", later="#   ")
    # In a job, `${` would ask for a variable.
    body = "".join(f"{line}\n" for line in head) + document(content).replace("${", "$${")
    stamp = f"# optimizely {draft.job.identity} {_checksum(body)} (by which a later import knows this file)\n"
    if not draft.waits_for:
        return stamp + body
    advice = one_line(f"Answer these in syncline.yaml, then import {file} again.")
    return f"{stamp}waits_for: {TAG} {inline(draft.waits_for)}  # {advice}\n{body}"


def identity_in(text: str) -> str | None:
    """The identity of the job that a file was imported from. None if it was not imported."""
    stamp = _STAMP.search(text)
    return stamp and stamp["identity"]


def is_edited(text: str) -> bool:
    """Whether a file differs from what the import wrote, apart from its open questions."""
    stamp = _STAMP.search(text)
    if not stamp:
        return True
    body = _WAITING.sub("", _STAMP.sub("", text))
    return _checksum(body) != stamp["checksum"]


def outcome(old: str | None, new: str) -> ImportedFile:
    """Decides between a file's present text, if it has any, and the one just made. Edits are never overwritten."""
    if old is None:
        return ImportedFile("written", new)
    if old == new:
        return ImportedFile("unchanged", new)
    waiting = _WAITING.search(new)
    if waiting and not _WAITING.search(old):
        return ImportedFile("waiting", old)  # a job that runs is not swapped for one that cannot
    old_stamp = _STAMP.search(old)
    new_stamp = _STAMP.search(new)
    assert old_stamp and new_stamp
    if not is_edited(old):
        return ImportedFile("updated", new)
    if old_stamp["checksum"] != new_stamp["checksum"]:
        return ImportedFile("conflict", new)
    # The edits stand. Only the line on the open questions follows the answers.
    line = waiting[0] if waiting else ""
    return ImportedFile("kept", _WAITING.sub(lambda _: line, old))


def _checksum(body: str) -> str:
    return xxh32_hexdigest(body.encode())

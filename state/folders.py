"""Where a project's state lives, and how a file there is made to last."""

import os
import re
from pathlib import Path

from xxhash import xxh3_64_hexdigest

from ..definitions.project import Project


def make_home(project: Project) -> Path:
    project.home.mkdir(mode=0o700, exist_ok=True)
    ignore = project.home / ".gitignore"
    if not ignore.exists():
        ignore.write_text("*\n")
    return project.home


def environment_folder(project: Project) -> Path:
    return project.home / "environments" / project.environment


def folder_name(label: str, *identity: str) -> str:
    """Readable at a glance, and distinct for each identity."""
    return f"{re.sub(r'[^A-Za-z0-9_.-]+', '_', label)[:60].strip('.')}-{xxh3_64_hexdigest(repr(identity).encode())}"


def replace_durably(path: Path, content: bytes) -> None:
    """Whatever happens, the file holds its old content or all of the new."""
    draft = path.with_name(path.name + ".new")
    with draft.open("wb") as stream:
        stream.write(content)
        stream.flush()
        os.fsync(stream.fileno())
    draft.replace(path)
    sync_folder(path.parent)


def sync_folder(folder: Path) -> None:
    if os.name == "posix":
        descriptor = os.open(folder, os.O_RDONLY)
        try:
            os.fsync(descriptor)
        finally:
            os.close(descriptor)

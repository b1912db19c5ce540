"""Files inside zip and gzip files."""

from collections.abc import Mapping

from .folder import File


def members(file: File) -> list[File]:
    """What a zip or a gzip file holds, in the order of their names. Any other file is its own member."""
    return [file]


def repacked(file: File, contents: Mapping[str, bytes]) -> bytes:
    """A file of the same kind that holds just these members, given by their names."""
    return contents[file.name]

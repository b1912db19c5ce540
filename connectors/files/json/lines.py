"""Splits the text of a JSON Lines file into blocks of whole lines."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from ....delta.arrays import Positions
from .. import paths
from ..byte_search import line_breaks
from ..tabular.prefilters import TextLines
from ..text import TextStream

_BYTE_ORDER_MARK = "\ufeff".encode()


@dataclass(frozen=True)
class LineBlock:
    """Lines of a file in their order. Each ends in LF or CRLF."""

    text: bytes | memoryview
    numbers: Positions
    lacks_last_break: bool  # in the file, which ends there


def block_bytes() -> int:
    """How much of a JSON or JSON Lines file is read at a time."""
    return 4 * paths.BLOCK_BYTES


def line_blocks(stream: TextStream, name: str) -> Iterator[tuple[LineBlock, TextLines]]:
    """All lines of the file, and where each stands in its block. There is no byte-order mark, and no lone CR."""
    more = stream.read(block_bytes())
    is_last = not more
    more = more.removeprefix(_BYTE_ORDER_MARK)
    if b"\0" in more[:4]:
        raise stream.undecodable(1)
    rest = b""
    first = 1
    while True:
        text = bytearray().join([rest, b"\n" if is_last else more])
        data = np.frombuffer(text, np.uint8)
        ends = line_breaks(text)
        data[ends] = ord("\n")
        bounds = np.append(0, ends + 1)
        if len(ends):
            numbers = np.arange(first, first + len(ends))
            lacks_last_break = is_last and not rest.endswith(b"\r")
            yield (
                LineBlock(memoryview(text)[: bounds[-1]], numbers, lacks_last_break),
                TextLines(data, bounds[:-1], ends),
            )
        if is_last:
            return
        first += len(ends)
        rest = bytes(text[bounds[-1] :])
        paths.limit_record(len(rest), name, first, "Check that each record has a line of its own.")
        more = stream.read(max(block_bytes(), len(rest)))
        is_last = not more

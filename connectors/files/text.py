"""Turns a file's bytes into UTF-8 text, and finds its lines."""

import codecs
import io
import json
from typing import BinaryIO

import numpy as np
import pyarrow as pa

from ...definitions.errors import SynclineError

_MARKS = {  # that of UTF-32 starts like that of UTF-16
    codecs.BOM_UTF8: "utf-8",
    codecs.BOM_UTF32_LE: "utf-32-le",
    codecs.BOM_UTF32_BE: "utf-32-be",
    codecs.BOM_UTF16_LE: "utf-16-le",
    codecs.BOM_UTF16_BE: "utf-16-be",
}
_TAIL_BYTES = 1 << 14


class TextStream:
    """A file from its start. Without an `encoding` it is Unicode, of the kind that its first bytes show."""

    def __init__(self, stream: BinaryIO, name: str, encoding: str | None) -> None:
        self._stream = stream
        self._name = name
        stream.seek(0)
        start = stream.read(4)
        self.encoding = (encoding or json.detect_encoding(start)).removesuffix("-sig")
        self._marked = next((marked for mark, marked in _MARKS.items() if start.startswith(mark)), None)
        if self._marked and not self._marked.startswith(self.encoding):
            raise SynclineError(
                f"{name}:1: the file starts with the byte-order mark of {self._marked.upper()}, but `encoding` says "
                f"{self.encoding}. Remove `encoding`."
            )
        self._decoder = codecs.getincrementaldecoder(self.encoding)()
        stream.seek(0)

    def read(self, size: int) -> bytes:
        """The next part of the file as UTF-8; nothing only at its end. It may start with a byte-order mark."""
        data = self._stream.read(size)
        if self.encoding == "utf-8" and not self._decoder.getstate()[0]:
            data += self._stream.read(_missing_bytes(data))
            if _is_utf8(data):
                return data
        return self._decoded(data, size).encode()

    def read_text(self, size: int) -> str:
        """The next part of the file; nothing only at its end."""
        return self._decoded(self._stream.read(size), size)

    def tail(self, header_size: int) -> str:
        """The end of the file, without its first `header_size` characters. It may start in the middle of a line."""
        position = self._stream.tell()
        size = self._stream.seek(0, io.SEEK_END)
        start = max(size - _TAIL_BYTES, 0) // 4 * 4  # at the start of a character, in UTF-16 and UTF-32
        self._stream.seek(start)
        text = self._stream.read().decode(self._marked or self.encoding, "replace")
        self._stream.seek(position)
        if start == 0:
            return text[header_size:]
        return text

    def _decoded(self, data: bytes, size: int) -> str:
        start = self._stream.tell() - len(data) - len(self._decoder.getstate()[0])
        try:
            text = self._decoder.decode(data, final=not data)
        except UnicodeError as error:
            self._stream.seek(0)
            good = self._stream.read(start + getattr(error, "start", 0))
            lines = f"{good.decode(self.encoding, 'replace')}.".encode().splitlines()
            raise self.undecodable(len(lines)) from None
        if data and not text:  # it has read only a part of a character
            return self.read_text(size)
        return text

    def encoded(self, text: bytes) -> bytes:
        """What was read, as the file had it."""
        return text.decode().encode(self.encoding)

    def undecodable(self, line: int) -> SynclineError:
        """The error for bytes that the encoding does not allow."""
        return SynclineError(
            f"{self._name}:{line}: this is not {self.encoding} text. Set `encoding` to the one that "
            'the file was saved in: often cp1252 for Excel\'s "CSV", or utf-16 for its "Unicode text".'
        )


def split_lines(text: str) -> list[str]:
    """The lines with their breaks. Unlike `str.splitlines`, it knows only LF, CRLF and CR."""
    return list(io.StringIO(text, newline=""))


def _missing_bytes(data: bytes) -> int:
    """How many bytes the last character of this UTF-8 lacks."""
    for present, byte in enumerate(reversed(data[-3:]), 1):
        if byte >= 0xC0:  # the first of a character, which tells its length
            length = 2 + (byte >= 0xE0) + (byte >= 0xF0)
            return max(length - present, 0)
    return 0


def _is_utf8(data: bytes) -> bool:
    """Whether it is whole UTF-8. Arrow checks many times faster than Python decodes."""
    offsets = pa.py_buffer(np.array([0, len(data)], np.int64))
    try:
        pa.Array.from_buffers(pa.large_string(), 1, [None, offsets, pa.py_buffer(data)]).validate(full=True)
    except pa.ArrowInvalid:
        return False
    return True

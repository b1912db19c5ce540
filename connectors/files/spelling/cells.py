"""Writes a sheet's real numbers and dates as the job says that its text is spelled, so that both are read alike."""

from datetime import datetime

import pyarrow as pa

from ....delta.arrays import Mask, choose, pc
from ....delta.spelling import Spelling


def as_stated(text: pa.Array, typed: Mask, spelling: Spelling) -> pa.Array:
    """`typed` are the cells that were not text. They come in the plain spelling."""
    if spelling.decimal_mark == ",":
        return choose(typed, pc.replace_substring(text, ".", ","), text)
    if spelling.date_format and "%" in spelling.date_format:
        distinct = choose(typed, text, pa.scalar(None, pa.string())).dictionary_encode()
        written = [_in_format(value, spelling.date_format) for value in distinct.dictionary.to_pylist()]
        return choose(typed, pa.array(written, pa.string()).take(distinct.indices), text)
    return text


def _in_format(value: str, date_format: str) -> str:
    """A value that is no date, or that the format cannot hold whole, stays as it is."""
    if value[4:5] != "-":
        return value
    try:
        moment = datetime.fromisoformat(value)
        written = moment.strftime(date_format)
        return written if datetime.strptime(written, date_format) == moment else value
    except ValueError:
        return value

"""Rows that share a key."""

from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from .arrays import Mask, Positions, take
from .compare import identical
from .rows import ORIGIN
from .shape import Shape


@dataclass(frozen=True)
class Repeats:
    chosen: Positions  # for each row, the one that speaks for its key
    conflicting: Mask  # its key has rows that differ, and nothing says which one counts
    rival: Positions  # for a conflicting row, one that differs from it


def settle_repeats(rows: pa.Table, firsts: Positions, shape: Shape, rule: str) -> Repeats:
    """`firsts` holds, for each row, the first row with the same key."""
    size = len(rows)
    later = np.flatnonzero(firsts != np.arange(size))
    if not len(later) or rule == "first":
        return Repeats(firsts, np.zeros(size, bool), firsts)
    if rule == "last":
        last = np.arange(size)
        np.maximum.at(last, firsts[later], later)
        return Repeats(last[firsts], np.zeros(size, bool), firsts)
    names = [name for name in shape.mapped.names if name not in (*ORIGIN, *shape.key)]
    differing = later[~identical(take(rows.select(names), later), rows, firsts[later], names)]
    other = np.full(size, -1)
    other[firsts[differing]] = differing
    rival = other[firsts]
    conflicting = rival >= 0
    rival[differing] = firsts[differing]
    return Repeats(firsts, conflicting, rival)

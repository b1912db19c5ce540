"""The ways in which a goal is stated. Each judges our seconds against the peer's."""

from collections.abc import Callable
from dataclasses import dataclass


@dataclass(frozen=True)
class Goal:
    text: str
    is_met: Callable[..., bool]


def times_as_fast(factor: float) -> Goal:
    return Goal(f"ratio ≥ {factor:g}", lambda ours, peer: peer / ours >= factor)


def times_as_long(factor: float) -> Goal:
    return Goal(f"≤ {factor:g} times the peer's time", lambda ours, peer: ours <= peer * factor)


def seconds_over(seconds: float) -> Goal:
    return Goal(f"≤ {seconds:g} s over the peer", lambda ours, peer: ours <= peer + seconds)


def within(seconds: float) -> Goal:
    return Goal(f"≤ {seconds:g} s", lambda ours: ours <= seconds)

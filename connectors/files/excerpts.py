"""A few lines of a file, to show beside what went wrong there."""

from collections.abc import Iterator, Sequence

from .paths import Text

WIDTH = 200  # characters


def excerpts(text: Text, lines: Sequence[int], whole_only: bool) -> dict[int, str]:
    """Each of the lines between its neighbours. `whole_only` leaves out one that is alone, or is cut for its length."""
    found = dict(_lines(text, {near for line in lines for near in (line - 1, line, line + 1)}))
    shown = (n for n in lines if n in found and not (whole_only and (len(found) == 1 or len(found[n]) > WIDTH)))
    return {line: "\n".join(_cut(found[n]) for n in (line - 1, line, line + 1) if n in found) for line in shown}


def _cut(line: str) -> str:
    return line if len(line) <= WIDTH else f"{line[:WIDTH]}…"


def _lines(text: Text, wanted: set[int]) -> Iterator[tuple[int, str]]:
    """The start of each, with its number."""
    number = 1
    rest = ""
    last = max(wanted, default=0)
    while number <= last and (more := text.read()):
        *whole, rest = (rest + more).split("\n")
        yield from ((n, whole[n - number][: WIDTH + 1]) for n in wanted if 0 <= n - number < len(whole))
        number = number + len(whole)
        rest = rest[: WIDTH + 1]
    if rest and number in wanted:
        yield number, rest

"""What a run's steps are doing just now."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass

from ...definitions.errors import plural
from .markup import cut


@dataclass(frozen=True)
class _Progress:
    """How far one step has come."""

    activity: str = "running"
    examined: int | None = None
    done: int | None = None
    share: float | None = None
    file: str | None = None

    def __str__(self) -> str:
        text = self.activity
        if self.file:
            text += f" {cut(self.file, 80)}"
        if self.examined is not None:
            text += f", {plural(self.examined, 'record')} examined"
        if self.done is not None:
            text += f", {self.done:,} done"
        return text


class Activities:
    """The progress of each running step. A step's thread replaces its entry whole, so a reader needs no lock."""

    def __init__(self) -> None:
        self._steps: dict[str, _Progress] = {}

    @contextmanager
    def of(self, step: str) -> Iterator[None]:
        """Lists the step as running for the length of a block."""
        self._steps.setdefault(step, _Progress())
        try:
            yield
        finally:
            self._steps.pop(step, None)

    def note(self, step: str, activity: str, rows: int, share: float | None, file: str | None) -> None:
        if activity == "reading":
            self._steps[step] = _Progress(activity, examined=rows, share=share, file=file)
        else:
            examined = self._steps.get(step, _Progress()).examined
            self._steps[step] = _Progress(activity, examined=examined, done=rows, share=share, file=file)

    def now(self) -> tuple[str, float]:
        """The progress in words, and as the percentage of the slowest step's present activity."""
        steps = self._steps.copy()
        share = min((progress.share for progress in steps.values() if progress.share is not None), default=0)
        return "; ".join(f"{step}: {progress}" for step, progress in steps.items()), float(round(100 * share))

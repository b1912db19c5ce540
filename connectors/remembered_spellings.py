"""How a feed's earlier files have spelled each of its columns."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Literal

from ..definitions.names import loosely
from ..delta.conversion.spelling import Spelling

Style = Literal["point", "comma", "day first", "month first"]
# What the other mark before three digits has been: used for thousands, or made unlikely by 1234 or 0.125.
Thousands = Literal["grouped", "ungrouped"]


@dataclass(frozen=True)
class Usage:
    """The decimal mark of one column, or the order of its day and month."""

    style: Style
    file: str | None = None  # that first showed it; None: an option of the job said so
    is_guess: bool = False  # 1.234 was taken as it stands, and nothing has confirmed that
    thousands: Thousands | None = None

    @property
    def is_of_numbers(self) -> bool:
        return self.style in ("point", "comma")

    @property
    def origin(self) -> str:
        """Where it comes from, for a message."""
        return f"in an earlier file ({self.file})" if self.file else "by an earlier option of the job"


@dataclass
class RememberedSpellings:
    """The usages of one source, by column. Each file that is read adds to them."""

    usages: dict[str, Usage] = field(default_factory=dict)  # by the loose form of the column's name
    stated: dict[str, Spelling] = field(default_factory=dict)  # by the job's options, for this run
    declared: Mapping[str, str] = field(default_factory=dict)  # the kinds of the columns that `types` names

    def recall(self, column: str) -> Usage | None:
        return self.usages.get(loosely(column))

    def beside(self, column: str) -> list[Usage]:
        """What is known of the other columns, those that have since been renamed included."""
        return [usage for name, usage in self.usages.items() if name != loosely(column) and not usage.is_guess]

    def learn(self, column: str, usage: Usage) -> None:
        """Adds what a file has shown. Another style takes the known one's place."""
        known = self.recall(column)
        if known and known.style == usage.style:
            thousands = known.thousands or usage.thousands
            if usage.thousands == "grouped":
                thousands = "grouped"
            usage = replace(known, is_guess=known.is_guess and usage.is_guess, thousands=thousands)
        self.usages[loosely(column)] = usage

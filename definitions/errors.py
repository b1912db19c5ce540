"""Errors that a user can act on. Each is shown as a message, never as a traceback."""

from collections.abc import Iterable
from difflib import get_close_matches


class SynclineError(Exception):
    """Something went wrong during a command. The message says where, and what to do next."""

    exit_code = 1
    blames_input = False  # the fault lies in what was read, so another file may well succeed


class UsageError(SynclineError):
    """A wrong call or an invalid definition, found before anything was read or written."""

    exit_code = 2


def of_input(error: SynclineError) -> SynclineError:
    error.blames_input = True
    return error


def suggestion(word: str, choices: Iterable[str], noun: str = "choices") -> str:
    """The nearest choice as a question, or else the choices themselves."""
    by_folded = {choice.casefold(): choice for choice in choices}
    near = get_close_matches(word.casefold(), by_folded, n=1)
    if near:
        return f"Did you mean '{by_folded[near[0]]}'?"
    if not by_folded:
        return f"There are no {noun}."
    shown = list(by_folded.values())
    return f"The {noun} are: {', '.join(shown[:30])}{', …' if len(shown) > 30 else ''}."


class DefinitionError(UsageError):
    """One or more problems in definition files, each starting with its file and line."""

    def __init__(self, *problems: str) -> None:
        super().__init__("\n".join(problems))
        self.problems = problems


def plural(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"

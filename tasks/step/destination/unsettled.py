"""The stop of a step that cannot tell what it has sent, with the commands that settle it."""

import shlex
from enum import Enum, auto

from ....definitions.errors import SynclineError
from ....definitions.project import DEFAULT_ENVIRONMENT
from ...context import StepContext
from ...resolved import ResolvedStep


class UnsettledReason(Enum):
    """Why a step cannot tell what it has sent."""

    SNAPSHOT = auto()  # damaged, missing, or older than the ledger
    LEDGER = auto()  # lost, or older than the snapshot
    ELSEWHERE = auto()  # a memory that may be the step's is under another name, key or target
    DUPLICATE = auto()  # another step sends the same records
    SOURCE = auto()  # the source, or the way to the key, is not the one that the memory was made from
    INPUT = auto()  # it has changed since a run delivered some of it
    DOUBT = auto()  # appended records may or may not have arrived


class Unsettled(SynclineError):
    """Raised before anything is sent."""

    def __init__(self, cause: UnsettledReason, text: str) -> None:
        super().__init__(text)
        self.cause = cause


def resolve_command(step: ResolvedStep, context: StepContext, *words: str) -> str:
    """The `syncline resolve` command for this step, in backticks for a message."""
    line = ["syncline", "resolve", step.job, *words]
    if len(context.job.steps) > 1:
        line += ["--step", step.name]
    if context.call > 1:
        line += ["--call", str(context.call)]
    if context.project.environment != DEFAULT_ENVIRONMENT:
        line += ["--env", context.project.environment]
    return f"`{shlex.join(line)}`"


def unsettled(
    cause: UnsettledReason, step: ResolvedStep, context: StepContext, what: str, best: str, resends: str = "all of it"
) -> Unsettled:
    """The error that says `what` has happened, and names the remedies. `best` is the one that forgets nothing."""
    sent = resolve_command(step, context, "--all", "--sent")
    resend = resolve_command(step, context, "--all", "--resend")
    return Unsettled(
        cause,
        f"{what} Nothing is sent until that is settled. {best} Or run {sent} if the target has all that the source "
        f"holds now, or {resend} to send {resends}.",
    )

"""When rejects and warnings fail a step."""

from dataclasses import dataclass

from ..definitions.errors import SynclineError, plural
from ..definitions.job import Job, Step
from ..definitions.results import Counts


@dataclass(frozen=True)
class Limits:
    step: Step
    job: Job
    earlier: Counts  # of the job's steps so far

    def check(self, counts: Counts) -> None:
        if counts.rejected == counts.read > 0:
            raise SynclineError(f"Every row was rejected ({counts.read:,} read), so the step wrote nothing.")
        for owner, name, total in ((self.step, "step", counts), (self.job, "job", self.earlier + counts)):
            for key, count, noun in (
                ("max_rejects", total.rejected, "reject"),
                ("max_warnings", total.warnings, "warning"),
            ):
                if (limit := getattr(owner, key)) and limit.passed_by(count, total.read):
                    raise SynclineError(f"Stopped at {plural(count, noun)}, past the {name}'s `{key}` of {limit}.")

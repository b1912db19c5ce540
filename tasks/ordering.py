"""The order of jobs that are run together."""

from collections.abc import Sequence

from .resolving import ResolvedJob


def in_lookup_order(jobs: Sequence[ResolvedJob]) -> list[ResolvedJob]:
    """As given, except that a job waits for those that write the tables which it looks up."""
    left, ordered = list(jobs), []
    while left:
        ready = next((job for job in left if not any(_waits_for(job, other) for other in left)), left[0])
        ordered.append(ready)
        left.remove(ready)
    return ordered


def _waits_for(job: ResolvedJob, other: ResolvedJob) -> bool:
    written = {step.writes for step in other.steps} - {step.writes for step in job.steps}
    return any(written & step.looks_up for step in job.steps)

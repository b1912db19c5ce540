"""A run's name and tags. A state's name cannot be filtered on, and Warning is as green as Completed."""

from collections.abc import Iterable

from ...definitions.results import EXIT_CODES, RunResult
from ...tasks.run_modes import RepostRun
from ...tasks.run_spec import RunSpec
from ..wording import headline, job_label
from .markup import cut

_OUTCOMES = {*EXIT_CODES, "no_data", "held"}
_LONGEST_PART = 60


def opening_name(spec: RunSpec) -> str:
    """The run's name while it is running."""
    return " · ".join([job_label(spec.project, spec.job.name), *_unusual_options(spec)])


def closing_name(spec: RunSpec, result: RunResult) -> str:
    """The run's name once it has ended: its outcome, its options and its first file."""
    parts = [headline(spec.project, result), *_unusual_options(spec)]
    files = list(dict.fromkeys(file.name for step in result.steps for file in step.files))
    if len(files) == 1:
        parts.append(f"{cut(files[0], _LONGEST_PART)}")
    elif files:
        parts.append(f"{cut(files[0], _LONGEST_PART)} and {len(files) - 1:,} more")
    return " · ".join(parts)


def tags_of(spec: RunSpec, given: Iterable[str], result: RunResult | None) -> list[str]:
    """The run's tags. `given` are the deployment's or the caller's, and on a retry those of the last attempt."""
    tags = {tag for tag in given if tag not in _OUTCOMES and not tag.startswith(("job:", "env:"))}
    tags |= {f"job:{spec.job.name}", f"env:{spec.project.environment}"}
    if spec.mode.command != "run":
        tags.add(spec.mode.command)
    if result:
        tags.add(result.status)
        if result.no_data:
            tags.add("no_data")
        if result.counts.held:
            tags.add("held")
    return sorted(tags)


def _unusual_options(spec: RunSpec) -> list[str]:
    """How this run differs from the job's usual one."""
    options = []
    if spec.mode.command != "run":
        options.append(spec.mode.command)
    if spec.mode == RepostRun():
        options.append("reposts")
    if spec.full:
        options.append("full")
    if spec.mode.reads_complete:
        options.append("complete")

    given = []
    for name, value in spec.parameters.items():
        parameter = spec.job.definition.parameters.get(name)
        # The dashboard's form sends the defaults along.
        if parameter and (parameter.default is None or str(parameter.typed(parameter.default)) != str(value)):
            given.append(f"{name}={value}")
    if given:
        text = cut(", ".join(given), _LONGEST_PART) or ""
        options.append(" ".join(text.split()))
    return options

"""How a run is put into words, in the dashboard and in notifications alike."""

from datetime import UTC, datetime

from ..definitions.errors import plural
from ..definitions.project import DEFAULT_ENVIRONMENT, Project
from ..definitions.results import RunResult, short_id

_MARKS = {"success": "✓", "warning": "⚠", "error": "✗", "failed": "✗"}
_NOTABLE_COUNTS = ("rejected", "deferred", "held", "warnings", "added", "changed", "deleted")


def headline(project: Project, result: RunResult) -> str:
    """A run in one line, such as `stock: warning (2 rejected, 5 changed)`."""
    text = f"{job_label(project, result.job)}: {result.status}"
    counts = outcome(result)
    if counts:
        text += f" ({counts})"
    return text


def outcome(result: RunResult) -> str:
    """The counts that matter, the worrying ones first."""
    counts = result.counts
    named = [counted(getattr(counts, name), name) for name in _NOTABLE_COUNTS if getattr(counts, name)]
    if named or result.error:
        return ", ".join(named)
    if result.no_data:
        return "no data"
    if counts.read:
        return "no changes"
    return ""


def counted(count: int, name: str) -> str:
    if name.startswith("warning"):
        return plural(count, "warning")
    return f"{count:,} {name}"


def job_label(project: Project, job: str) -> str:
    """The job's name, with the environment unless that is the default."""
    if project.environment == DEFAULT_ENVIRONMENT:
        return job
    return f"{job} ({project.environment})"


def command(project: Project, verb: str, run: str | None) -> str:
    """A command on a run, for the reader to copy."""
    text = f"syncline {verb} {short_id(run)}"
    if project.environment != DEFAULT_ENVIRONMENT:
        text += f" --env {project.environment}"
    return text


def moment(stamp: str | None, pattern: str = "%Y-%m-%d %H:%M:%S UTC") -> str:
    return datetime.fromisoformat(stamp).astimezone(UTC).strftime(pattern) if stamp else ""


def marked(status: str) -> str:
    """A status with its symbol in front."""
    return f"{_MARKS.get(status, '·')}\N{NO-BREAK SPACE}{status}"


def took(seconds: float) -> str:
    """A duration, such as `4.2s` or `3m 05s`."""
    if seconds < 60:
        return f"{seconds:.1f}s"
    minutes, rest = divmod(round(seconds), 60)
    return f"{minutes}m {rest:02}s"


def pace(seconds_per_thousand: float | None) -> str:
    return "" if seconds_per_thousand is None else f"{seconds_per_thousand:,.3f}s"

"""Every job of the project on one page, those that need a look first."""

from collections.abc import Callable
from typing import Any

from ...definitions.errors import plural
from ...definitions.project import Project
from ...definitions.results import RunResult, now
from ...state.ledger import Ledger
from ...state.ledger.trends import PeriodTotals, overall, periods_back
from ..wording import marked, moment, outcome
from .markup import cut, element, lines, link, page, table

_WORRYING = ("failed", "error", "warning")
_URGENCY = (*_WORRYING, "running", "success")
_DAYS = 7


def overview(project: Project, result: RunResult, trend_url: Callable[[str], str | None]) -> tuple[str, str]:
    """The page, and its description."""
    ledger = Ledger(project)
    on_record = ledger.latest() | {result.job: result}
    latest = {job: run for job, run in on_record.items() if job in project.job_paths}
    week = overall(ledger, periods_back("day", _DAYS))
    runs = sorted(latest.values(), key=lambda run: (_URGENCY.index(run.status), run.job))
    numbers = ["runs", "failed", "rejected"]
    rows = ([link(run.job, trend_url(run.job)), *_cells(run, week.get(run.job))] for run in runs)
    blocks = [
        table(["job", "last run", *numbers], rows, numbers),
        element(
            "p",
            f"The numbers are those of the last {_DAYS} days. A job's name leads to its trend.",
        ),
    ]
    never = [job for job in project.job_paths if job not in latest]
    if never:
        blocks.append(element("p", element("b", "No run on record: "), ", ".join(never)))
    worrying = sum(run.status in _WORRYING for run in runs)
    return page(blocks), f"{worrying} of {plural(len(project.job_paths), 'job')} to look at, as of {moment(now())}"


def _cells(run: RunResult, week: PeriodTotals | None) -> list[Any]:
    status = element("span", link(marked(run.status), run.url), moment(run.started, " %Y-%m-%d %H:%M UTC"))
    detail = None
    if run.status != "running":
        detail = cut(run.error, 120) or outcome(run)
    totals = [week.runs, week.failed_runs, week.counts.rejected] if week else [0, 0, 0]
    return [lines(status, detail), *totals]

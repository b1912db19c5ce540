"""`history`: runs, what is running now, and totals."""

import re
from collections.abc import Sequence
from dataclasses import replace
from datetime import date, timedelta

from ..definitions.errors import UsageError, suggestion
from ..definitions.results import Counts, RunResult, now, short_id
from ..state.files_read import in_progress
from ..state.ledger import Ledger
from ..state.run_filter import EVERY_RUN, Filter, Finding
from ..state.trends import Period, periods_back, totals
from .commands import Common
from .records import project_of
from .reports import duration, local_time
from .terminal import paint, plain, print_json, print_table, remark, say, status_word

_LIMIT = 20
_MOST = 10**9
_SHOWN_FILES = 3


def filter_of(
    statuses: Sequence[str] | None,
    has: Sequence[Finding] | None,
    file: str | None,
    since: str | None,
    until: str | None,
) -> Filter:
    only = Filter(tuple(statuses or ()), tuple(has or ()), file, _day(since, "--since"), _day(until, "--until"))
    if only.since and only.until and only.since > only.until:
        raise UsageError(f"--since {only.since} is later than --until {only.until}. Swap them.")
    return only


def history(job: str | None, only: Filter, running: bool, by: Period | None, limit: int | None, common: Common) -> int:
    if running and (by or limit is not None or only != EVERY_RUN):
        raise UsageError("--running shows everything that is running, and takes only a job's name.")
    if by and (only.statuses or only.has or only.file):
        raise UsageError("Totals count every run, so --by does not go with --status, --has or --file.")
    if by and only.since and limit is not None:
        raise UsageError("--since and --limit both say where the totals begin. Leave one out.")
    if limit is not None and limit < 1:
        raise UsageError("--limit must be at least 1.")
    project = project_of(common)
    ledger = Ledger(project)
    most = _LIMIT if limit is None else min(limit, _MOST)
    if job and job not in project.job_paths and not ledger.runs(job, 1):
        raise UsageError(f"There is no job '{job}'. {suggestion(job, project.job_paths, 'jobs')}")
    if running:
        _print_running(ledger, job, common)
    elif by:
        _print_totals(ledger, job, by, replace(only, since=only.since or periods_back(by, most, only.until)), common)
    else:
        runs = ledger.runs(job, most + 1, only)
        _print_runs(runs[:most], only, common)
        if runs[most:] and limit is None:
            remark(paint(f"These are the latest {most}. --limit shows more.", "dim"))
    return 0


def _print_runs(runs: Sequence[RunResult], only: Filter, common: Common) -> None:
    if common.json:
        return print_json([run.to_json() for run in runs])
    if not runs:
        return say("No runs yet." if only == EVERY_RUN else "No run matches.")
    names = _count_names([run.counts for run in runs])
    rows = (
        [
            *_head(run),
            status_word(run.status),
            local_time(run.started),
            duration(run),
            *_numbers(run.counts, names),
            *([_few([f.name for step in run.steps for f in step.files if only.names(f.name)])] if only.file else []),
        ]
        for run in runs
    )
    header = ["run", "job", "status", "started", "took", *names, *(["files"] if only.file else [])]
    return print_table(header, rows, numbers=["took", *names])


def _print_running(ledger: Ledger, job: str | None, common: Common) -> None:
    runs = [(run, in_progress(ledger, run.run or "")) for run in ledger.running() if job in (None, run.job)]
    if common.json:
        return print_json([run.to_json() | {"files": files} for run, files in runs])
    if not runs:
        return say("Nothing is running.")
    rows = (
        [
            *_head(run),
            plain(run.host),
            local_time(run.started),
            duration(replace(run, ended=now())),
            f"{run.counts.read:,}",
            _few(files),
        ]
        for run, files in runs
    )
    return print_table(["run", "job", "host", "started", "for", "read", "files"], rows, numbers=["for", "read"])


def _print_totals(ledger: Ledger, job: str | None, by: Period, only: Filter, common: Common) -> None:
    found = sorted(totals(ledger, by, job, only.since, only.until), key=lambda one: one.start, reverse=True)
    if common.json:
        return print_json([one.to_json() for one in found])
    if not found:
        return say(f"No runs from {only.since} to {only.until or 'today'}.")
    names = _count_names([one.counts for one in found])
    rows = (
        [
            f"{one.start:%Y-%m}" if by == "month" else one.start.isoformat(),
            plain(one.job),
            *(f"{count:,}" for count in (one.runs, one.statuses["warning"], one.failed_runs)),
            *_numbers(one.counts, names),
            "" if one.seconds_per_thousand is None else f"{one.seconds_per_thousand:,.3f}",
        ]
        for one in found
    )
    figures = ["runs", "warned", "failed", *names, "s/1,000"]
    return print_table([by, "job", *figures], rows, numbers=figures)


def _head(run: RunResult) -> list[str]:
    return [short_id(run.run), plain(run.job) + (f" ({run.command})" if run.command != "run" else "")]


def _count_names(counts: Sequence[Counts]) -> list[str]:
    return [name for name in sum(counts, Counts()).worth_showing if name not in ("unchanged", "skipped")]


def _numbers(counts: Counts, names: Sequence[str]) -> list[str]:
    return [f"{getattr(counts, name):,}" for name in names]


def _few(names: Sequence[str]) -> str:
    names = list(dict.fromkeys(names))
    rest = len(names) - _SHOWN_FILES
    return plain(", ".join(names[:_SHOWN_FILES])) + (f" and {rest:,} more" if rest > 0 else "")


def _day(text: str | None, flag: str) -> date | None:
    if text is None:
        return None
    ago = re.fullmatch(r"([0-9]{1,4})d", {"today": "0d", "yesterday": "1d"}.get(text, text))
    if ago:
        return date.today() - timedelta(days=int(ago[1]))
    try:
        return min(max(date.fromisoformat(text), date(1971, 1, 1)), date(2999, 12, 31))
    except ValueError:
        raise UsageError(f"{flag} takes a day such as 2026-12-31, today, yesterday or 7d, not '{text}'.") from None

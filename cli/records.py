"""The commands that read the ledger."""

import json
import sys

from ..definitions.errors import UsageError, suggestion
from ..definitions.project import load_project
from ..state.ledger import Ledger
from .commands import Common
from .reports import duration, local_time, print_run, reject_line
from .terminal import paint, plain, print_json, print_table, say, status_word

_COUNTS = ("read", "added", "changed", "rejected", "deleted", "held")


def history(job: str | None, limit: int, common: Common) -> int:
    project = load_project(common.project, common.env)
    runs = Ledger(project).runs(job, max(limit, 0))
    if job and not runs and job not in project.job_paths:
        raise UsageError(f"There is no job '{job}'. {suggestion(job, project.job_paths, 'jobs')}")
    if common.json:
        print_json([run.to_json() for run in runs])
    elif not runs:
        say("No runs yet.")
    else:
        rows = (
            [
                (run.run or "")[:8],
                run.job + (f" ({run.command})" if run.command != "run" else ""),
                status_word(run.status),
                local_time(run.started),
                duration(run),
                *(f"{getattr(run.counts, name):,}" for name in _COUNTS),
            ]
            for run in runs
        )
        print_table(["run", "job", "status", "started", "took", *_COUNTS], rows, numbers=["took", *_COUNTS])
    return 0


def show(run: str, common: Common) -> int:
    result = Ledger(load_project(common.project, common.env)).find(run)
    if common.json:
        print_json(result.to_json())
        return 0
    print_run(result, common)
    if result.url:
        say(paint(f"  {result.url}", "dim"))
    return 0


def rejects(run: str, common: Common) -> int:
    ledger = Ledger(load_project(common.project, common.env))
    found = ledger.find(run)
    from ..state.run_rows import rejects_of  # Arrow takes a while to import

    step = None
    # Written as they come, since there may be millions.
    for entry in rejects_of(ledger, found.run or ""):
        if common.json:
            sys.stdout.write(("[" if step is None else ",\n ") + json.dumps(entry))
        else:
            if entry["step"] != step:
                say(paint(plain(entry["step"]), "bold"))
            say(f"  {reject_line(entry)}")
        step = entry["step"]
    if common.json:
        print("[]" if step is None else "]")
    elif step is None:
        say("The run has no rejects or warnings.")
    return 0

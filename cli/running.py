"""The commands that plan or run a job."""

import sys
from collections.abc import Iterable, Iterator, Sequence
from contextlib import closing, nullcontext, redirect_stdout
from dataclasses import replace
from itertools import islice

from ..definitions.errors import UsageError
from ..definitions.project import Project, load_project
from ..definitions.results import EXIT_CODES, RunResult
from ..flows.launch import Launched, launch
from ..flows.server import Server, prefect_server
from ..flows.startup import import_arrow_alone, imports_done, postpone_prefects_extras, switching_promptly
from ..state.folders import make_home
from ..state.ledger import Ledger
from ..tasks.chain import Chain, requests_for
from ..tasks.checks.validation import load_checked
from ..tasks.request import Request
from .commands import Common
from .plans import show_plan
from .progress import ProgressBar
from .questions import with_answers
from .reports import command, print_run
from .terminal import paint, print_json, remark, say

_SHOWN_REJECTS = 5


def plan(job: str, parameters: list[str], full: bool, steps: list[str], limit: int, common: Common) -> int:
    project = load_project(common.project, common.env)
    (request,) = with_answers([Request(project, load_checked(project, job), _pairs(parameters), full, steps)], common)
    document, code = show_plan(request, limit, common)
    if common.json:
        print_json(document)
    return code


def run(names: Sequence[str], every: bool, parameters: list[str], full: bool, steps: list[str], common: Common) -> int:
    project = load_project(common.project, common.env)
    if bool(names) == every:
        raise UsageError("Name the jobs to run, or pass --all. `syncline list` shows them.")
    requests = requests_for(project, names, _pairs(parameters), full, steps)
    if not requests:
        raise UsageError("There is no job to run. Add one as jobs/NAME.yaml.")
    results, code = _run_chain(with_answers(requests, common), common, tip=True)
    if common.json:
        print_json(results[0].to_json() if len(names) == 1 else [result.to_json() for result in results])
    return code


def run_requests(requests: Sequence[Request], common: Common, tip: bool = True) -> list[RunResult]:
    """Runs each in turn, with the jobs that it leads to, and unless JSON is wanted prints it."""
    return _run_chain(requests, common, tip)[0]


def _run_chain(requests: Sequence[Request], common: Common, tip: bool) -> tuple[list[RunResult], int]:
    """With the exit code: the worst of all jobs that were asked for or linked."""
    project, launched = requests[0].project, list[Launched]()
    chain = Chain(project, requests)
    import_arrow_alone()
    if not chain.has_hooks:
        postpone_prefects_extras()
    if requests[1:]:
        for request in (request for request in requests if not request.reads_blocks):
            request.context()  # a wrong call stops them all before any is run
    with prefect_server(make_home(project)) if requests[1:] else nullcontext():
        while not any(one.was_cancelled for one in launched[-1:]) and (call := chain.next_call()):
            with closing(ProgressBar()) as bar, redirect_stdout(sys.stderr), switching_promptly():
                call.request = replace(call.request, progress=bar)
                launched.append(launch(call, chain, remark, imports_done))
            for result in _with_linked([launched[-1].result]):
                _report(project, result, launched[-1].server, common)
    if tip and launched[-1].server.kind == "embedded":
        remark(
            paint("Tip: ", "dim")
            + command("server start", common)
            + paint(" shows the dashboard and makes runs start sooner.", "dim")
        )
    first_runs = {result.job: result for result in reversed(list(_with_linked(one.result for one in launched)))}
    results = sorted(
        (first_runs[one.job.name] for one in requests if one.job.name in first_runs), key=lambda r: r.started or ""
    )
    codes = {EXIT_CODES[result.status] for result in chain.results}
    return results, 1 if 1 in codes or launched[-1].was_cancelled else max(codes)


def _with_linked(results: Iterable[RunResult]) -> Iterator[RunResult]:
    for result in results:
        yield result
        yield from _with_linked(result.linked)


def _report(project: Project, result: RunResult, server: Server, common: Common) -> None:
    from ..state.run_rows import rejects_of

    if common.json or not result.started:
        if result.error:
            remark(result.error)
        return
    print_run(result, common, islice(rejects_of(Ledger(project), result.run or ""), _SHOWN_REJECTS))
    if server.kind != "embedded" and result.url:
        say(paint(f"  {result.url}", "dim"))


def _pairs(parameters: list[str]) -> dict[str, str]:
    for text in parameters:
        if "=" not in text:
            raise UsageError(f"Write a parameter as -p NAME=VALUE, not -p {text}.")
    return {name: value for name, _, value in (text.partition("=") for text in parameters)}

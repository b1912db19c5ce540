"""Starts a job's flow on whichever Prefect server there is."""

from collections.abc import Callable
from contextlib import ExitStack, closing
from dataclasses import dataclass

from ..definitions.results import RunResult
from ..state.folders import make_home
from ..tasks.job import JobRun, Request
from .blocks import allow_secret_blocks
from .server import Server, prefect_server


@dataclass(frozen=True)
class Launched:
    result: RunResult
    server: Server


def launch(
    request: Request,
    announce: Callable[[str], None] = lambda text: None,
    imported: Callable[[], None] = lambda: None,
) -> Launched:
    """`announce` is told of any wait for a lock; `imported` is called once Prefect has loaded."""
    allow_secret_blocks(request.project)
    with ExitStack() as stack:
        run = None
        if not request.reads_blocks:
            run = stack.enter_context(closing(JobRun(request, announce)))
            run.start_planning()
        server = stack.enter_context(prefect_server(make_home(request.project), imported))
        from .compile import call_flow

        run = run or stack.enter_context(closing(JobRun(request, announce)))
        return Launched(call_flow(run, server), server)

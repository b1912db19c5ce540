"""Compiles a job into a Prefect flow whose tasks are its steps."""

import inspect
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager
from contextvars import ContextVar
from dataclasses import dataclass
from datetime import date, datetime
from decimal import Decimal
from typing import Annotated, Any, Literal
from uuid import UUID

import httpx
from prefect import Flow, State, get_client
from prefect.context import FlowRunContext, TaskRunContext
from prefect.states import Cancelled, Completed
from pydantic import Field
from pydantic_core import to_jsonable_python

from ..definitions.errors import SynclineError
from ..definitions.parameters import Parameter
from ..definitions.project import Project
from ..definitions.results import RunResult
from ..tasks.failures import explain
from ..tasks.job.prefect_task import failure_state
from ..tasks.job.queue import JobQueue
from ..tasks.job.run import JobRun
from ..tasks.job.runner import JobRunner
from ..tasks.resolved import ResolvedJob
from ..tasks.run_modes import SYNC, RepostRun
from ..tasks.run_spec import RunSpec
from .backend import PrefectBackend, log_only_errors
from .blocks import allow_secret_blocks
from .dashboard import run_url
from .due_runs import is_repost_run, skip_state
from .server import Server
from .server.client import give_up_sending, using

_PYTHON_TYPES = {"text": str, "boolean": bool, "decimal": Decimal, "date": date, "datetime": datetime}


@dataclass(frozen=True)
class _PreparedRun:
    """A run that was set up before its flow was called."""

    run: JobRun
    queue: JobQueue
    server: Server | None
    afterwards: ExitStack


# How a run that `launch` prepared reaches its flow. Flow arguments would be stored on the server.
_prepared: ContextVar[_PreparedRun | None] = ContextVar("syncline_run", default=None)


class _JobFlow(Flow[..., Any]):
    """A flow whose parameters are all plain values."""

    def serialize_parameters(self, parameters: dict[str, Any]) -> dict[str, Any]:
        """The parameters as JSON. Prefect's own way imports FastAPI, a tenth of a second."""
        return to_jsonable_python(parameters)


def compile_flow(project: Project, job: ResolvedJob) -> "Flow[..., Any]":
    """The job's flow. Its keyword arguments are the job's parameters, and `full`."""

    def body(**arguments: Any) -> State[Any]:
        with _outside_any_task():
            prepared = _prepared.get()
            if prepared:
                _prepared.set(None)  # a hook may call another job's flow
                return _execute(prepared.run, prepared.queue, prepared.server, prepared.afterwards)
            full = bool(arguments.pop("full", False))
            given = {name: value for name, value in arguments.items() if value is not None}
            mode = RepostRun() if is_repost_run() else SYNC
            return _prepare_and_execute(RunSpec(project, job, given, full, mode=mode))

    log_only_errors(job.name, job.definition.log == "errors")
    parameters = [
        _form_field(name, parameter, name in project.raw_settings)
        for name, parameter in job.definition.parameters.items()
    ]
    resend = Annotated[bool, Field(description="Send every row, changed or not")]
    parameters.append(inspect.Parameter("full", inspect.Parameter.KEYWORD_ONLY, default=False, annotation=resend))
    # Prefect reads a flow's parameters and its entrypoint from the function.
    body.__signature__ = inspect.Signature(parameters)  # pyright: ignore[reportFunctionMemberAccess]
    body.__annotations__ = {parameter.name: parameter.annotation for parameter in parameters}
    body.__name__ = job.name
    body.__qualname__ = job.name
    body.__module__ = f"{__package__}.jobs"
    return _JobFlow(body, name=job.name, description=job.definition.description, persist_result=False)


@contextmanager
def _outside_any_task() -> Iterator[None]:
    """Hides the calling task, as that of a `job` step, which would otherwise get the run's logs and artifacts.

    Prefect has no public way to leave a context, so this uses its private `__var__`.
    """
    token = TaskRunContext.__var__.set(None)  # pyright: ignore[reportArgumentType]
    try:
        yield
    finally:
        TaskRunContext.__var__.reset(token)


def call_flow(run: JobRun, queue: JobQueue, server: Server | None) -> RunResult:
    """Runs a prepared run as its job's flow, and returns the result. Inside another flow, it is a subflow."""
    spec = run.spec
    declared = spec.job.definition.parameters
    arguments = {name: declared[name].typed(value) for name, value in spec.parameters.items() if value is not None}
    afterwards = ExitStack()
    token = _prepared.set(_PreparedRun(run, queue, server, afterwards))
    try:
        state = compile_flow(spec.project, spec.job)(**arguments, full=spec.full, return_state=True)
    except httpx.HTTPError as error:
        give_up_sending()
        problem = f"Prefect's server has stopped answering ({type(error).__name__})"
        if run.result.status == "running":
            raise SynclineError(f"{problem}, so the run did not start. Start it, and run the job again.") from None
        run.announce(f"{problem}, so the dashboard lacks the end of this run. `syncline history` has it.")
        return run.result
    finally:
        afterwards.close()
        _prepared.reset(token)
    if run.result.status == "running":
        raise SynclineError(f"Prefect did not start the run: {state.message}")
    if state.is_cancelling() and run.result.run:
        with get_client(sync_client=True) as client:
            late = Cancelled(message=f"The run had ended as {run.result.status} before the cancel reached it.")
            client.set_flow_run_state(UUID(run.result.run), late, force=True)
    return run.result


def _form_field(name: str, parameter: Parameter, has_setting: bool) -> inspect.Parameter:
    """A job's parameter as one of the flow's, from which the dashboard builds its form.

    A setting's value is not shown there, since it may be secret.
    """
    kind: Any = _PYTHON_TYPES.get(parameter.type, int)
    if parameter.choices and parameter.type in ("text", "integer", "relative_date"):
        kind = Literal[tuple(map(parameter.typed, parameter.choices))]
    default: Any = None
    if parameter.default is not None and not has_setting:
        default = parameter.typed(parameter.default)
    if parameter.required and default is None and not has_setting:
        default = inspect.Parameter.empty
    elif default is None:
        kind = kind | None
    hints = []
    if parameter.prompt:
        hints.append(parameter.prompt)
    if parameter.type == "relative_date":
        hints.append("Days from today")
    annotation = Annotated[kind, Field(description=". ".join(hints) or None)]
    return inspect.Parameter(name, inspect.Parameter.KEYWORD_ONLY, default=default, annotation=annotation)


def _prepare_and_execute(spec: RunSpec) -> State[Any]:
    """Runs the job for a deployment or for someone's own code, and returns the flow run's final state."""
    allow_secret_blocks(spec.project)
    try:
        skipped = skip_state(spec.project, spec.job)
        if skipped:
            return skipped
        _, queue = JobQueue.of_one(spec)
        run = JobRun(spec)
    except SynclineError as error:
        run_id, backend = _backend_of_this_flow(spec, None)
        backend.run_ended(RunResult(run_id, spec.job.name, "failed", run_url(run_id), error=explain(error)))
        return failure_state(explain(error), None)
    with closing(run):
        state = _execute(run, queue, None)
    if run.signal:
        raise run.signal  # Prefect's runner, or the caller, decides what it means
    return state


def _execute(run: JobRun, queue: JobQueue, server: Server | None, afterwards: ExitStack | None = None) -> State[Any]:
    """Runs the steps, and returns the flow run's final state. `afterwards` is closed once Prefect has stored it."""
    run_id, backend = _backend_of_this_flow(run.spec, server)
    run.log.watchers.append(backend.dashboard.progress)
    url = server.run_url(run_id) if server else run_url(run_id)
    with backend.cancelling(run.stop):
        JobRunner(run, queue, backend).run(run_id, url)
    if afterwards and backend.dashboard.is_unreachable:  # else each of Prefect's last calls waits another minute
        afterwards.enter_context(using({"client.max_retries": 0}))
    result = run.result
    if result.status == "error":
        return failure_state(result.error, run.cause, "Error")
    if result.error:
        return failure_state(result.error, run.cause)
    if run.stop.cause == "cancel":
        return Cancelled(message=f"Its steps had ended as {result.status}. The next run starts the jobs that it owes.")
    name = "Warning" if result.status == "warning" else "Completed"
    return Completed(name=name, message=str(result.counts), data=result)


def _backend_of_this_flow(spec: RunSpec, server: Server | None) -> tuple[str, PrefectBackend]:
    """The id of the flow run that this is called in, and the backend that reports to it."""
    context = FlowRunContext.get()
    assert context is not None and context.flow_run is not None
    return str(context.flow_run.id), PrefectBackend(spec, context, lambda run, queue: call_flow(run, queue, server))

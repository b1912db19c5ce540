"""One run of a job: its lock, its steps in order, and its record in the ledger. Prefect drives it."""

from collections.abc import Callable, Collection, Mapping
from concurrent.futures import Future
from contextlib import suppress
from dataclasses import dataclass, field, replace
from threading import Event
from typing import TYPE_CHECKING, Any

from ..connectors.registry import connection_of
from ..definitions.errors import SynclineError, UsageError, suggestion
from ..definitions.parameters import resolve_values
from ..definitions.placeholders import placeholders
from ..definitions.project import Project
from ..definitions.results import Note, RunResult, RunStatus, StepResult
from ..definitions.secrets import needs_block
from ..delta.threads import in_background
from ..state.ledger import Ledger, now
from ..state.locks import job_lock
from .context import Progress, RunContext, no_progress
from .resolving import ResolvedJob, ResolvedStep
from .validation import bound_texts

if TYPE_CHECKING:
    from .step import StepWork

_HEAD_START_SECONDS = 0.25


@dataclass(frozen=True)
class Request:
    project: Project
    job: ResolvedJob
    parameters: Mapping[str, Any] = field(default_factory=dict)
    full: bool = False
    only_steps: Collection[str] = ()
    data: Any = None
    approves: str | None = None
    progress: Progress = no_progress

    @property
    def steps(self) -> list[ResolvedStep]:
        return [step for step in self.job.steps if not self.only_steps or step.name in self.only_steps]

    @property
    def reads_blocks(self) -> bool:
        return needs_block(repr((self.project.connections, self.project.raw_settings)))

    def context(self) -> RunContext:
        """Raises UsageError for whatever is wrong with the call, before anything is read."""
        project, job = self.project, self.job
        names = [step.name for step in job.steps]
        for name in set(self.only_steps) - set(names):
            raise UsageError(f"The job '{job.name}' has no step '{name}'. {suggestion(name, names, 'steps')}")
        if self.data is not None and not any(step.definition.source.given for step in self.steps):
            raise UsageError(f"No step of '{job.name}' takes given rows. Write `source: {{given: true}}` in one.")
        used = set(job.definition.parameters)
        for step in self.steps:
            used.update(step.target.field_names(), *(placeholders(text) for _, text in bound_texts(step)))
            for name, place in step.connections().items():
                connection_of(project, name, place, secrets=True)
        settings = {name: project.setting(name) for name in project.raw_settings if name in used}
        values = resolve_values(job.definition.parameters, settings, self.parameters)
        return RunContext(project, job, values, self.full, self.data, self.approves, not self.approves, self.progress)


def overall(steps: list[tuple[ResolvedStep, StepResult]]) -> tuple[RunStatus, str | None]:
    """The status of a run with these steps, and its error."""
    for on_failure in ("stop", "continue"):
        for step, result in steps:
            if result.status == "failed" and step.definition.on_failure == on_failure:
                return "failed" if on_failure == "stop" else "error", f"Step '{step.name}' failed: {result.error}"
    return "warning" if any(result.status == "warning" for _, result in steps) else "success", None


def reason_to_skip(step: ResolvedStep, done: list[tuple[ResolvedStep, StepResult]]) -> str | None:
    for earlier, result in done:
        if result.status == "failed" and earlier.definition.on_failure == "stop":
            return f"step '{earlier.name}' failed"
        missed = result.status == "skipped" or (
            result.status == "failed" and earlier.definition.on_failure == "continue"
        )
        if missed and earlier.writes in step.looks_up:
            return f"it looks up what step '{earlier.name}' did not write"
    return None


def skipped(step: ResolvedStep, reason: str) -> StepResult:
    return StepResult(step.name, "skipped", notes=(Note("info", f"Skipped, since {reason}."),))


class JobRun:
    def __init__(self, request: Request, announce: Callable[[str], None] = lambda text: None) -> None:
        """`announce` is told of any wait for a lock."""
        self.request, self._context = request, request.context()
        self._listeners = [announce]
        self._context.announce = self._announce
        self._ledger, self._lock = Ledger(request.project), job_lock(request.project, request.job.name)
        self._done: list[tuple[ResolvedStep, StepResult]] = []
        self._head_start: Future[StepWork] | None = None
        given = {name: str(value) for name, value in request.parameters.items() if value is not None}
        command = "approve" if request.approves else "run"
        self.result = RunResult(None, request.job.name, "running", command=command, parameters=given)

    def start_planning(self) -> None:
        """Plans the first step while Prefect is still loading. Planning changes nothing, so that is safe."""
        first = self.request.steps[0]
        if not first.definition.on_rows and not first.target.creates and self._lock.try_acquire():
            reading = Event()
            self._head_start = in_background(lambda: self._plan(first, reading.set))
            # Until it reads, it is importing too, and the two would only hold each other up.
            reading.wait(_HEAD_START_SECONDS)

    def begin(self, run: str, url: str | None, log: Callable[[str], None]) -> list[str]:
        """Waits for the job's turn. Returns the ids of its earlier runs that died."""
        self._listeners.append(log)
        self._lock.acquire(lambda: self._announce(f"Waiting for another run of '{self.request.job.name}' to end."))
        self.result = replace(self.result, run=run, url=url, started=now())
        return self._ledger.begin(self.result)

    def reason_to_skip(self, step: ResolvedStep) -> str | None:
        return reason_to_skip(step, self._done)

    def skip(self, step: ResolvedStep, reason: str) -> StepResult:
        return self._record(step, skipped(step, reason), {})

    def run_step(self, step: ResolvedStep) -> StepResult:
        head_start, self._head_start = self._head_start, None
        work = head_start.result() if head_start else self._plan(step)
        from ..state.parts import write_parts  # Arrow takes a while to import

        try:
            work.deliver(self.result.counts)
            folder = self._ledger.folder_of(self.result.run or "")
            held = work.planned.plan.held if work.planned and not work.error else ()
            files = {"rejects": write_parts(folder, work.rejects()), "held": write_parts(folder, held)}
            return self._record(step, work.result(), files)
        finally:
            work.close()

    def finish(self) -> RunResult:
        status, error = overall(self._done)
        self.result = replace(self.result, status=status, error=error, ended=now())
        self._ledger.finish(self.result)
        return self.result

    def abort(self, error: str) -> RunResult:
        self.result = replace(self.result, status="failed", error=error, ended=now())
        if self.result.run:
            with suppress(SynclineError):  # the ledger may be what failed
                self._ledger.finish(self.result)
        return self.result

    def close(self) -> None:
        if self._head_start:
            self._head_start.add_done_callback(lambda future: future.result().close())
        self._lock.release()

    def _announce(self, text: str) -> None:
        for listener in self._listeners:
            listener(text)

    def _plan(self, step: ResolvedStep, opened: Callable[[], None] = lambda: None) -> "StepWork":
        from .step import StepWork

        return StepWork(step, self._context).plan(self.result.counts, True, opened)

    def _record(self, step: ResolvedStep, result: StepResult, files: Mapping[str, Any]) -> StepResult:
        self._done.append((step, result))
        self.result = replace(self.result, steps=(*self.result.steps, result))
        self._ledger.record_step(self.result.run or "", step.position, result, files)
        return result

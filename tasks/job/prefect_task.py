"""Makes a step a Prefect task. Nothing else in this folder knows Prefect."""

import logging
from contextvars import Context, copy_context
from typing import Any

from prefect import State, get_run_logger, task
from prefect.cache_policies import NO_CACHE
from prefect.client.schemas.objects import StateDetails
from prefect.states import Cancelled, Completed, Failed

from ...concurrency.stopping import StopReason
from ...definitions.results import StepResult
from ..failures import explain
from .scheduling import ScheduledStep


class PrefectTasks:
    """The task runs of one flow run, and their logs. It has to be made inside the flow."""

    def __init__(self) -> None:
        self._flow_context = copy_context()
        self._task_contexts: dict[str | None, Context] = {}  # by running step
        self._last_runs: dict[str, StateDetails] = {}  # by step, its latest task run

    def log(self, level: int, text: str, step: str | None) -> None:
        """Logs to the step's task run if that is running, and else to the flow run."""
        # Prefect finds the run and its server in the context, which a pool's thread does not have.
        context = self._task_contexts.get(step, self._flow_context)
        context.copy().run(_log, level, text)

    def run_step(self, step: ScheduledStep) -> None:
        """Runs the step as a task, on this thread."""
        raised: list[Exception] = []
        run_name = step.name
        if step.fileset:
            run_name += f" ({step.fileset})"

        # A closure and no arguments: Prefect would walk and hash them.
        def work() -> State[Any]:
            self._task_contexts[step.name] = copy_context()
            try:
                return _report(step.run(), step)
            except Exception as error:
                # Returned as a state, since Prefect would store a raised exception with its secrets.
                raised.append(error)
                return Failed(message=explain(error))
            finally:
                del self._task_contexts[step.name]

        # Only to draw the graph: given the real states, Prefect would hold back a step that is to follow a failure.
        upstream = [
            Completed(state_details=self._last_runs[name], data=True) for name in step.after if name in self._last_runs
        ]
        as_task = task(name=step.name, task_run_name=lambda: run_name, cache_policy=NO_CACHE, persist_result=False)
        state = as_task(work)(return_state=True, wait_for=upstream)
        self._last_runs[step.name] = StateDetails(task_run_id=state.state_details.task_run_id)
        if raised:
            raise raised[0]


def failure_state(message: str | None, cause: StopReason | None, name: str = "Failed") -> State[Any]:
    """The Prefect state of a task run or a flow run that has failed."""
    if cause == "cancel":
        return Cancelled(message=message)
    if cause == "timeout":
        return Failed(name="TimedOut", message=message)
    return Failed(name=name, message=message)


def _log(level: int, text: str) -> None:
    logger: Any = get_run_logger()
    if level == logging.DEBUG:
        # A logger of its own, since a debug window holds whatever Prefect's level and the job's `log` say.
        logger = logger.getChild("debug")
        logger.setLevel(level)
    logger.log(level, "%s", text)


def _report(result: StepResult, step: ScheduledStep) -> State[Any]:
    """Logs a step's result, and returns its task's state."""
    message = None
    for note in result.notes:
        _log(_log_level(note.level), note.text)
        message = note.text
    if result.status == "failed":
        _log(logging.ERROR, result.error or "")
        return failure_state(result.error, step.stop.cause)
    if result.status == "skipped":
        return Completed(name="Skipped", message=message)
    if result.kind == "data" or (result.had_data is not None and not message):
        message = str(result.counts)
        _log(_log_level(result.status), message)
    if result.status == "warning":
        return Completed(name="Warning", message=message)
    return Completed(name="Completed", message=message)


def _log_level(word: str) -> int:
    """The level for a note's level, or for a step's status."""
    return logging.WARNING if word == "warning" else logging.INFO

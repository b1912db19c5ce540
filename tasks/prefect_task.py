"""Makes a step a Prefect task. Nothing else in this folder knows Prefect."""

from typing import Any

from prefect import State, get_run_logger, task
from prefect.cache_policies import NO_CACHE
from prefect.states import Completed, Failed

from ..definitions.results import StepResult
from .failures import explain
from .job import Turn


def run_as_task(turn: Turn) -> None:
    """A failure is returned as a state, since Prefect would store a raised exception with its secrets."""
    escaped: list[Exception] = []
    name = f"{turn.step} ({turn.batch})" if turn.batch else turn.step

    def work() -> State[Any]:
        try:
            return _state_of(turn.take())
        except Exception as error:
            escaped.append(error)
            return Failed(message=explain(error))

    # A closure and no arguments: Prefect would walk and hash them.
    as_task = task(name=turn.step, task_run_name=lambda: name, cache_policy=NO_CACHE, persist_result=False)
    as_task(work)(return_state=True)
    if escaped:
        raise escaped[0]


def _state_of(result: StepResult) -> State[Any]:
    log = get_run_logger()
    for note in result.notes:
        (log.warning if note.level == "warning" else log.info)("%s", note.text)
    if result.status == "failed":
        log.error("%s", result.error)
        return Failed(message=result.error)
    if result.status == "skipped":
        return Completed(name="Skipped", message=result.notes[0].text)
    (log.warning if result.status == "warning" else log.info)("%s", result.counts)
    return Completed(name="Warning" if result.status == "warning" else "Completed", message=str(result.counts))

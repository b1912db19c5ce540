"""`resolve`: a person says what became of a record whose outcome is unknown."""

from contextlib import ExitStack

from ..definitions.errors import UsageError
from ..delta.arrays import keep_where, mask, numbers, pc
from ..delta.rejects import key_text
from ..delta.rows import STATUS, Status
from ..state.locks import job_lock
from .job import Request
from .opening import open_step


def resolve_doubt(request: Request, key: str, sent: bool) -> list[str]:
    """Returns the names of the steps in which the key was in doubt."""
    context, settled = request.context(), []
    context.reads_source = False
    lock = job_lock(request.project, request.job.name)
    lock.acquire(lambda: None)
    with ExitStack() as stack:
        stack.callback(lock.release)
        for step in (step for step in request.steps if step.definition.mode == "once"):
            with ExitStack() as step_stack:
                opened = open_step(step, context, step_stack, writing=True)
                assert opened is not None and opened.state is not None
                for rows in opened.state.snapshot.rows(opened.shape, keys_suffice=True):
                    doubted = keep_where(rows, numbers(rows[STATUS]) == Status.IN_DOUBT)
                    if len(found := keep_where(doubted, mask(pc.equal(key_text(doubted, opened.shape.key), key)))):
                        edit = opened.state.take_over().edit(opened.shape)
                        edit.put_keys(found, Status.DELIVERED if sent else Status.GONE)
                        edit.commit()
                        settled.append(step.name)
                        break
    if not settled:
        raise UsageError(
            f"No record of '{request.job.name}' with the key '{key}' waits to be resolved. "
            "`syncline rejects RUN` lists those that do."
        )
    return settled

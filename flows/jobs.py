"""`syncline.flows.jobs.NAME` is the job's flow, for a deployment's entrypoint."""

import contextlib as _contextlib
from typing import Any

from . import startup as _startup

# The imported modules have underscores, since any other name here would hide a job of that name.
with _contextlib.ExitStack() as _stack:
    if _startup.is_deployed_run():
        _stack.enter_context(_startup.importing())
    from . import deployed as _deployed


def __getattr__(name: str) -> Any:
    if name.startswith("__"):
        raise AttributeError(name)
    return _deployed.job_flow(name)

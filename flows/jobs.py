"""`syncline.flows.jobs.NAME` is the job's flow, for a deployment's entrypoint."""

import contextlib as _contextlib
from typing import Any

from . import startup as _startup

with _startup.importing() if _startup.is_deployed_run() else _contextlib.nullcontext():
    from . import deployed as _deployed


def __getattr__(name: str) -> Any:
    if name.startswith("__"):
        raise AttributeError(name)
    return _deployed.job_flow(name)

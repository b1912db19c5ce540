"""`syncline.flows.jobs.NAME` is the job's flow, for a deployment's entrypoint."""

import os
from typing import Any

from .api import load_flow


def __getattr__(name: str) -> Any:
    if name.startswith("__"):
        raise AttributeError(name)
    return load_flow(name, project=os.environ.get("SYNCLINE_PROJECT"), env=os.environ.get("SYNCLINE_ENV"))

"""Reads `${block:name}` from Prefect, which is imported only when a block is asked for."""

from functools import cache

from ..definitions.project import Project
from ..definitions.secrets import read_blocks_with
from ..state.folders import make_home
from .server import prefect_server


def allow_secret_blocks(project: Project) -> None:
    """From now on, `${block:name}` is read from the server that this project's runs are recorded on."""

    @cache
    def read(name: str) -> str | None:
        with prefect_server(make_home(project)):
            from prefect.blocks.system import Secret

            try:
                return str(Secret.load(name, _sync=True).get())  # pyright: ignore[reportCallIssue, reportAttributeAccessIssue]
            except ValueError:
                return None

    read_blocks_with(read)

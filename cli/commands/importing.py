"""Commands that bring jobs over from other products."""

from pathlib import Path
from typing import Annotated

from cyclopts import App, Parameter

from .common import DEFAULTS, Common, app

import_app = App(name="import", help="Turn another product's jobs into job files.")
app.command(import_app)


@import_app.command
def optimizely(
    files: Annotated[list[Path], Parameter(help="Job definitions, as JSON.")], /, *, common: Common = DEFAULTS
) -> int:
    """Import the job definitions of Optimizely Configured Commerce."""
    from ..optimizely.command import import_optimizely

    return import_optimizely(files, common)

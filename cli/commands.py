"""Each command's arguments and help. The work is imported only when a command is called."""

from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Literal

from cyclopts import App, Parameter


def _version() -> str:
    from importlib.metadata import version

    return version("syncline")


app = App(
    name="syncline",
    help="Keeps a target in step with a source, and delivers only the differences.",
    help_format="plaintext",
    version=_version,
    default_parameter=Parameter(negative=(), show_default=False),
    suppress_keyboard_interrupt=False,
)
server_app = App(name="server", help="The project's own Prefect server and dashboard, in the background.")
app.command(server_app)


@Parameter(name="*")
@dataclass(frozen=True, kw_only=True)
class Common:
    env: Annotated[str | None, Parameter(help="An environment from syncline.yaml.", env_var="SYNCLINE_ENV")] = None
    project: Annotated[
        Path | None,
        Parameter(help="The project's folder; by default the nearest one upward.", env_var="SYNCLINE_PROJECT"),
    ] = None
    json: Annotated[bool, Parameter(help="Print one JSON value.")] = False


DEFAULTS = Common()
Job = Annotated[str, Parameter(help="A job's name: its file's name without .yaml.")]
Run = Annotated[str, Parameter(help="A run's id, or its first few characters.")]
Parameters = Annotated[list[str] | None, Parameter(name=["-p", "--parameter"], help="NAME=VALUE; may be repeated.")]
Steps = Annotated[list[str] | None, Parameter(name="--step", help="Only this step; may be repeated.")]
Full = Annotated[bool, Parameter(help="Send every row, changed or not.")]


@app.command
def demo(
    folder: Annotated[Path, Parameter(help="A new or empty folder.")] = Path("syncline-demo"),
    /,
    *,
    example: Annotated[Literal["shop", "tills"], Parameter(help="Which sample; by default shop.")] = "shop",
    common: Common = DEFAULTS,
) -> int:
    """Make a sample project and run two days of its feeds."""
    from .demo import run_demo

    return run_demo(common.project or folder, example, common)


@app.command
def validate(
    *,
    connect: Annotated[bool, Parameter(help="Also check connections, columns and keys.")] = False,
    common: Common = DEFAULTS,
) -> int:
    """Check every definition."""
    from . import definitions

    return definitions.validate(connect, common)


@app.command(name="list")
def list_jobs(
    text: Annotated[str, Parameter(help="Only jobs whose name or description holds this.")] = "",
    /,
    *,
    common: Common = DEFAULTS,
) -> int:
    """List the jobs, with their last runs."""
    from . import definitions

    return definitions.list_jobs(text, common)


@app.command
def plan(
    job: Job,
    /,
    *,
    parameters: Parameters = None,
    full: Full = False,
    steps: Steps = None,
    limit: Annotated[int, Parameter(help="How many rows of each kind to show (10).")] = 10,
    common: Common = DEFAULTS,
) -> int:
    """Show what a run would do, field by field. Changes nothing."""
    from . import running

    return running.plan(job, parameters or [], full, steps or [], limit, common)


@app.command
def run(
    *jobs: Job,
    every: Annotated[bool, Parameter(name="--all", help="Run every job.")] = False,
    parameters: Parameters = None,
    full: Full = False,
    steps: Steps = None,
    common: Common = DEFAULTS,
) -> int:
    """Run jobs. Exits 0 on success, 3 with warnings, 1 on failure."""
    from . import running

    return running.run(jobs, every, parameters or [], full, steps or [], common)


@app.command
def approve(run: Run, /, *, common: Common = DEFAULTS) -> int:
    """Apply what a run held and is still held."""
    from . import running

    return running.approve(run, common)


@app.command
def resolve(
    job: Job,
    key: Annotated[str, Parameter(help="The record's key, as `rejects` shows it.")],
    /,
    *,
    sent: Annotated[bool, Parameter(help="The target has it.")] = False,
    resend: Annotated[bool, Parameter(help="The target does not: send it with the next run.")] = False,
    common: Common = DEFAULTS,
) -> int:
    """Settle a record of a `mode: once` step whose outcome is unknown."""
    from . import running

    return running.resolve(job, key, sent, resend, common)


@app.command
def history(
    job: Annotated[str | None, Parameter(help="Only this job's runs.")] = None,
    /,
    *,
    limit: Annotated[int, Parameter(help="How many runs to show (20).")] = 20,
    common: Common = DEFAULTS,
) -> int:
    """List runs, the latest first."""
    from . import records

    return records.history(job, limit, common)


@app.command
def show(run: Run, /, *, common: Common = DEFAULTS) -> int:
    """Show one run."""
    from . import records

    return records.show(run, common)


@app.command
def rejects(run: Run, /, *, common: Common = DEFAULTS) -> int:
    """List the rows that a run rejected or warned about."""
    from . import records

    return records.rejects(run, common)


@server_app.command
def start(
    *,
    port: Annotated[int | None, Parameter(help="By default 4200, or a free one.")] = None,
    common: Common = DEFAULTS,
) -> int:
    """Start it, and show the dashboard's address and password."""
    from . import server

    return server.start(port, common)


@server_app.command
def stop(*, common: Common = DEFAULTS) -> int:
    """Stop it. Its history stays."""
    from . import server

    return server.stop(common)


@server_app.command
def status(*, common: Common = DEFAULTS) -> int:
    """Show whether it runs, and where."""
    from . import server

    return server.status(common)


@server_app.command(name="env")
def environment(*, common: Common = DEFAULTS) -> int:
    """Print the shell variables that point Prefect's own tools at it."""
    from . import server

    return server.environment(common)

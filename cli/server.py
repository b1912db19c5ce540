"""The `server` commands."""

import shlex
from pathlib import Path

from ..definitions.project import load_project
from ..deployments import background
from ..flows.server_local import Running
from ..state.folders import make_home
from .commands import Common
from .reports import command
from .terminal import print_json, say


def start(port: int | None, common: Common) -> int:
    return _print_status(background.start(_home(common), port), common)


def stop(common: Common) -> int:
    stopped = background.stop(_home(common))
    if common.json:
        print_json({"running": False, "stopped": stopped})
    else:
        say("The server has stopped." if stopped else "The server was not running.")
    return 0


def status(common: Common) -> int:
    return _print_status(background.status(_home(common)), common)


def environment(common: Common) -> int:
    variables = background.client_environment(_home(common))
    if common.json:
        print_json(variables)
    else:
        for name, value in variables.items():
            say(f"export {name}={shlex.quote(value)}")
    return 0


def _home(common: Common) -> Path:
    return make_home(load_project(common.project, common.env))


def _print_status(running: Running | None, common: Common) -> int:
    if common.json:
        details = {"url": running.url, "pid": running.pid, "login": running.login} if running else {}
        print_json({"running": running is not None, **details})
    elif running:
        say(f"Dashboard:    {running.url}")
        say(f"Sign in with: {running.login}")
        say(f"To stop it:   {command('server stop', common)}")
    else:
        say(f"The server is not running. To start it: {command('server start', common)}")
    return 0

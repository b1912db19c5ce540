"""The results as Markdown."""

import os
import platform
import sqlite3
import subprocess
from collections.abc import Sequence
from importlib.metadata import version
from pathlib import Path

from tests.support.databases import MissingServer

from .cases import Case
from .contenders import DLT_PYTHON
from .database import Kind, empty_database
from .timing import Measurement

COLUMNS = ("case", "ours", "peer", "ratio (peer ÷ ours)", "goal", "met", "peak memory (ours / peer)")


def heading(rows: int, runs: int, folder: Path) -> str:
    memory = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")
    versions = {
        "Python": platform.python_version(),
        "Syncline": version("syncline"),
        "Prefect": version("prefect"),
        "PyArrow": version("pyarrow"),
        "dlt": _dlt_version(),
        "PostgreSQL": _server_version("postgresql", folder),
        "MariaDB": _server_version("mariadb", folder),
        "SQLite": sqlite3.sqlite_version,
    }
    return (
        f"{platform.system()} {platform.machine()}, {os.cpu_count()} cores, {memory / 1e9:.0f} GB. "
        f"{', '.join(f'{name} {number}' for name, number in versions.items())}. "
        f"{rows:,} rows, median of {runs}.\n\n{_line(*COLUMNS)}\n{'|---' * len(COLUMNS)}|"
    )


def result(case: Case, measurements: Sequence[Measurement]) -> str:
    seconds = [measurement.seconds for measurement in measurements]
    peer = ratio = met = ""
    if len(seconds) > 1:
        peer, ratio = f"{case.contenders[1].name}: {seconds[1]:.2f} s", f"{seconds[1] / seconds[0]:.2f}"
    if case.goal:
        met = "yes" if case.goal.is_met(*seconds) else "**no**"
    memory = " / ".join(f"{measurement.peak_bytes / 1e6:,.0f} MB" for measurement in measurements)
    return _line(case.title, f"{seconds[0]:.2f} s", peer, ratio, _goal(case), met, memory)


def failure(case: Case) -> str:
    return _line(case.title, "", "", "", _goal(case), "**failed**", "")


def _goal(case: Case) -> str:
    return case.goal.text if case.goal else ""


def _line(*cells: str) -> str:
    return f"| {' | '.join(cells)} |"


def _dlt_version() -> str:
    if not DLT_PYTHON.exists():
        return "not installed"
    command = [DLT_PYTHON, "-c", "from importlib.metadata import version; print(version('dlt'))"]
    return subprocess.run(command, capture_output=True, text=True).stdout.strip() or "not installed"


def _server_version(kind: Kind, folder: Path) -> str:
    try:
        with empty_database(kind, folder) as database:
            return database.version()
    except MissingServer:
        return "not installed"

"""Who is timed. Each contender sets itself up in a folder of its own and yields its turn."""

import shutil
import sys
from collections.abc import Callable, Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Protocol

from tests.support.databases import postgres_program

from .checking import check_counts
from .project import JOB, write_project
from .timing import Measurement, Turn, run
from .work import TABLE, Site, Work, open_site, take_turn

HERE = Path(__file__).parent
SYNCLINE = Path(sys.executable).with_name("syncline")
DLT_PYTHON = HERE.parent / ".venv-dlt" / "bin" / "python"
WARNING_EXIT = 3


@dataclass(frozen=True)
class Sitting:
    """What all cases share. `prefect` gives the client's environment, starting the server if need be."""

    rows: int
    prefect: Callable[[], Mapping[str, str]]


class Contender(Protocol):
    @property
    def name(self) -> str: ...

    def enter(self, sitting: Sitting, folder: Path) -> AbstractContextManager[Turn]: ...


@dataclass(frozen=True)
class Syncline:
    work: Work
    server: bool = True
    name: str = "Syncline"
    script: str | None = None  # in place of the command

    @contextmanager
    def enter(self, sitting: Sitting, folder: Path) -> Iterator[Turn]:
        environment = sitting.prefect() if self.server else {}
        program = script(Path(sys.executable), self.script) if self.script else [SYNCLINE]
        command = [*program, "run", JOB, "--json", "--project", folder]
        with open_site(self.work, sitting.rows, folder) as site:
            write_project(site)
            site.create_target()

            def deliver(timed: bool) -> Measurement:
                if not timed:
                    return run(command, folder, environment)[0]
                counts = _expected_counts(site)
                exit_code = WARNING_EXIT if counts["rejected"] else 0
                measurement, output = run(command, folder, environment, exit_code)
                check_counts(output, counts)
                return measurement

            def turn() -> Measurement:
                if self.work.timed_day == 1:
                    site.create_target()
                    shutil.rmtree(folder / ".syncline", ignore_errors=True)
                return take_turn(self.name, site, deliver)

            yield turn


@dataclass(frozen=True)
class SynclineCommand:
    """A command that moves no rows, in a project that has done `work`."""

    work: Work
    arguments: tuple[str, ...]
    name: str = "Syncline"

    @contextmanager
    def enter(self, sitting: Sitting, folder: Path) -> Iterator[Turn]:
        with Syncline(self.work).enter(sitting, folder) as do_work:
            do_work()
            yield lambda: run([SYNCLINE, *self.arguments], folder, sitting.prefect())[0]


@dataclass(frozen=True)
class Dlt:
    """dlt makes its own table. That has no index to keep up, which is to dlt's advantage."""

    work: Work
    name: str = "dlt"
    keyed: bool = False  # its table is given the primary key that Syncline's has

    @contextmanager
    def enter(self, sitting: Sitting, folder: Path) -> Iterator[Turn]:
        with open_site(self.work, sitting.rows, folder) as site:
            if site.target.kind == "postgresql":
                # With less, its `NOT IN` delete cannot hash a million keys and runs for many minutes.
                site.target.execute("ALTER DATABASE shop SET work_mem = '256MB'")
            command = [*script(DLT_PYTHON, "dlt_peer.py"), site.target.url]
            for table, feed in site.feeds.items():
                schema = folder / f"{table}.arrow"
                schema.write_bytes(feed.unchanged.schema.serialize())
                command += [table, site.source_of(table), schema, ",".join(feed.key)]
            environment = {"DLT_DATA_DIR": str(folder / "dlt")}
            if self.keyed:
                site.publish(1)
                run(command, folder, environment)
                site.target.execute(f"ALTER TABLE {TABLE} ADD PRIMARY KEY ({', '.join(site.feed.key)})")
            yield lambda: take_turn(self.name, site, lambda _timed: run(command, folder, environment)[0])


@dataclass(frozen=True)
class PsqlCopy:
    work: Work
    name: str = r"`psql \copy`"

    @contextmanager
    def enter(self, sitting: Sitting, folder: Path) -> Iterator[Turn]:
        with open_site(self.work, sitting.rows, folder) as site:
            copy = rf"\copy {TABLE} FROM '{site.source}' (FORMAT csv, HEADER)"
            command = [postgres_program("psql"), "--no-psqlrc", "--command", copy, site.target.url]

            def turn() -> Measurement:
                site.create_target()
                return take_turn(self.name, site, lambda _timed: run(command, folder)[0])

            yield turn


@dataclass(frozen=True)
class EmptyFlow:
    server: bool = True
    name: str = "an empty flow"

    @contextmanager
    def enter(self, sitting: Sitting, folder: Path) -> Iterator[Turn]:
        environment = sitting.prefect() if self.server else {"PREFECT_SERVER_EPHEMERAL_ENABLED": "true"}
        yield lambda: run(script(Path(sys.executable), "empty_flow.py"), folder, environment)[0]


def script(python: Path, name: str) -> list[str | Path]:
    # -P keeps this folder's modules from shadowing the script's imports.
    return [python, "-P", HERE / name]


def _expected_counts(site: Site) -> dict[str, int]:
    counts = site.feed.counts(site.work.timed_day)
    if site.work.other_writer:
        counts["changed"] += 1
        counts["unchanged"] -= 1
    return counts

"""The disk fills up in the middle of a run, or a file of the state is damaged."""

import json
import os
import shutil
import subprocess
import sys
from collections import Counter
from contextlib import suppress
from datetime import date, timedelta
from itertools import count
from pathlib import Path

import pytest

from support.faults import SEED, before_each, size
from support.http_server import DROP, WebServer
from support.nightly import Nightly, Service, Tables
from support.workspace import Database, Workspace
from syncline.cli.main import invoke
from syncline.definitions.errors import SynclineError
from syncline.tasks.failures import explain

pytest_plugins = ["support.faults"]

# In namespaces of its own, a process may mount a disk that nobody else sees, and that goes when it does.
ON_A_SMALL_DISK = ["unshare", "--user", "--map-root-user", "--mount", "sh", "-c"]
ON_A_SMALL_DISK += ['mount -t tmpfs -o size=32m tmpfs "$0" && exec "$@"']


def failure_of(work):
    """As the command would word it."""
    try:
        return work().error
    except (SynclineError, OSError) as error:
        return explain(error)


def fill_the_disk_in_each_run(disk, kind):
    workspace, filler, tally = Workspace(disk / "project"), disk / "filler", Counter()

    def fill():
        with filler.open("wb", buffering=0) as stream, suppress(OSError):
            while True:
                stream.write(bytes(1 << 20))

    with WebServer(target := Service()) as server:
        workspace.connect("shop", {"type": "http", "url": server.url, "debug_until": str(date.today() + timedelta(3))})
        if kind == "sqlite":
            workspace.connect("shop", {"type": "sql", "url": (url := f"sqlite:///{workspace.folder}/shop.db")})
            target = Tables(Database(kind, url))
        job = Nightly(workspace, target, SEED)
        for number in count(size(4, 0), size(19, 1)):
            job.next_day()
            items = target.items()
            with before_each(lambda now, number=number: now == number and fill()):
                error = failure_of(workspace.run)
            if not filler.exists():
                return tally
            filler.unlink()
            tally.update(["full disks", *["that failed the run"] * bool(error)])
            assert not error or "No space left" in error or "disk is full" in error, error
            assert "damaged" not in (error or ""), error
            job.check_after_fault(items)
            if number % 2:
                job.take_back_the_items()
            job.finish()
            shutil.rmtree(workspace.folder / ".syncline/environments/default/runs", ignore_errors=True)
    return tally


@pytest.mark.parametrize("kind", ["http", *size([], ["sqlite"])])
def test_a_full_disk(tmp_path, kind, tally):
    if not shutil.which("unshare") or subprocess.run([*ON_A_SMALL_DISK, tmp_path, "true"]).returncode:
        pytest.skip("this system does not let a process mount a disk of its own")
    command = [*ON_A_SMALL_DISK, tmp_path, sys.executable, __file__, tmp_path, kind]
    env = os.environ | {"PYTHONPATH": str(Path(__file__).parents[1])}
    done = subprocess.run(command, env=env, capture_output=True, text=True, timeout=1800)
    assert done.returncode == 0, done.stderr
    tally.update(json.loads(done.stdout))
    assert tally["that failed the run"]


DAMAGES = ["cut", "emptied", "overwritten", "one bit off", "removed"]


def damage(path, how, random):
    content = bytearray(path.read_bytes())
    at = random.choice([at for at, byte in enumerate(content) if byte > ord(" ")])  # and not in unused space
    if how == "overwritten":
        content[at : at + 9] = b"\xa5" * 9
    elif how == "one bit off":
        content[at] ^= 1
    else:
        del content[at if how == "cut" else 0 :]
    path.write_bytes(content)
    if how == "removed":
        path.unlink()


@pytest.mark.parametrize("kind", ["sqlite", "http"])
def test_a_damaged_snapshot_is_never_trusted(nightly, kind, tally):
    job = nightly(kind)
    state, backup = job.workspace.folder / ".syncline", job.workspace.folder / "backup"
    cases = [
        (step, mask, how) for step in ("items", "sales", "orders") for mask in ("*.json", "*.arrow") for how in DAMAGES
    ]
    for step, mask, how in job.random.sample(cases, size(2, len(cases))):
        shutil.copytree(targets := state / "environments/default/targets", backup)
        (folder,) = (path for path in targets.glob(f"*/job.{step}-*") if path.suffix != ".damaged")
        damage(job.random.choice(sorted(folder.glob(mask))), how, job.random)
        result = job.workspace.run()
        (told,) = (one for one in result.steps if one.name == step)
        if told.status == "success":  # a step that has no file to read does not open its state
            assert step == "sales"
        else:
            assert "is damaged" in (told.error or told.notes[0].text)
            assert bool(told.error) == (step == "orders" or (kind, step) == ("http", "sales")), (
                "only what sends once must stop"
            )
        if step == "sales" or told.error:
            shutil.rmtree(folder)
            shutil.copytree(backup / folder.relative_to(targets), folder)
        shutil.rmtree(backup)
        job.check()
        job.next_day()
        job.finish()
        tally["damaged files"] += 1


def test_a_damaged_record_of_a_run_gets_a_clear_answer_from_every_command(nightly, tally, capsys):
    (job := nightly("sqlite")).next_day()
    job.workspace.feed("sku,qty,tags", "k1,77,a", "k2,x,a", ",1,a", name="items.csv")
    run, folder = job.workspace.run().run, job.workspace.folder
    state, backup = folder / ".syncline/environments/default", folder / "backup"
    shutil.copytree(state, backup)
    ledger = (state / "ledger.db").read_bytes()
    words = [b"SQLite format", b"CREATE TABLE", b'"unchanged":', b'"checksum":', b'"key":']
    ledgers = [ledger[: len(ledger) // 2], *(ledger.replace(word, word.swapcase()[:-1] + b"\xa5") for word in words)]
    ledgers += [ledger.replace(word, word.upper()) for word in words[2:]]
    parts = [(path, how) for path in sorted(state.glob(f"runs/{run}/*")) for how in DAMAGES]
    commands = ["history", f"show {run}", f"rejects {run}", "explain job k1", f"undo {run} --plan", "list"]

    def answers():
        for command in commands:
            invoke([*command.split(), "--project", str(folder)])
        shutil.rmtree(state)
        shutil.copytree(backup, state)
        tally["damaged files"] += 1
        return "".join(capsys.readouterr())

    for content in ledgers[size(-2, 0) :]:
        (state / "ledger.db").write_bytes(content)
        printed = answers()
        assert "unexpected" not in printed and "ledger.db is damaged" in printed, printed
    for path, how in job.random.sample(parts, size(2, len(parts))):
        damage(path, how, job.random)
        printed = answers()
        assert "unexpected" not in printed, printed


def test_a_stored_request_that_was_altered_is_not_sent(workspace, web):
    workspace.connect("shop", {"type": "http", "url": (server := web(lambda asked: DROP)).url, "retries": 0})
    workspace.step("mode: once\nkey: sku", target="path: /orders, idempotency_header: Key")
    workspace.feed("sku,amount", "a,1000")
    assert workspace.run().error
    ledger = workspace.folder / ".syncline/environments/default/ledger.db"
    ledger.write_bytes(ledger.read_bytes().replace(b"1000", b"9000"))
    assert "ledger.db is damaged" in workspace.run().error
    assert len(server.asked) == 1


if __name__ == "__main__":
    print(json.dumps(fill_the_disk_in_each_run(Path(sys.argv[1]), sys.argv[2])))

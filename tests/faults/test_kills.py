"""Runs that are killed at random moments, or started ten at once: nothing is lost, and nothing is sent twice."""

import json
import signal
import time
from contextlib import suppress
from itertools import count

import pytest
import sqlalchemy as sa

from support.faults import Crash, before_each, failing_write, size, whole_only
from support.prefect_server import eventually
from support.workspace import Workspace
from syncline.state.ledger import INTERRUPTED, Ledger

pytest_plugins = ["support.faults"]

KINDS = ["postgres", "sqlite", "mariadb", "http"]
REAL_COMMAND_EVERY = 20


def run_and_tell(folder, pipe):
    with before_each(lambda _: pipe.send("starting"), [(Ledger, "begin")]):
        Workspace.at(folder).run(progress=lambda step, activity, *_: pipe.send(f"{activity} {step}"))


def kill_a_fork(job, forks, seconds):
    """Returns what it was last seen doing, or None if it had ended."""
    told, pipe = forks.Pipe(duplex=False)
    (process := forks.Process(target=run_and_tell, args=(job.workspace.folder, pipe))).start()
    pipe.close()
    doing = told.recv()
    process.join(seconds)
    process.kill()
    process.join()
    with told, suppress(EOFError, OSError):
        while True:
            doing = told.recv()
    assert process.exitcode in (0, -signal.SIGKILL)
    return f"after {doing}" if process.exitcode else None


def kill_the_command(job, env, seconds):
    latest = sa.text("SELECT max(started) FROM runs")  # `running` would take the job's lock for a moment
    before = job.ledger.query(latest)
    with job.workspace.start("run", "job", env=env) as process:
        eventually(lambda: job.ledger.query(latest) != before or process.poll() is not None, 180)
        time.sleep(seconds)
        process.kill()
    if process.returncode == 1:
        assert job.ledger.query(latest) != before
        assert job.waiting_orders(job.ledger.runs("job", 1)[0])
    else:
        assert process.returncode in (0, 3, -signal.SIGKILL)
    return "of `syncline run`" if process.returncode < 0 else None


def kill_again_and_again(job, kills, forks, env, tally):
    """A kill counts only if it ends a run that the ledger knows of."""
    attempts = count()
    seconds = 0.3  # follows how long a run takes, on the machine as busy as it is
    while tally["kills"] < kills:
        job.next_day()
        for _ in range(job.random.choice([1, 2, 3, 5])):
            items, earlier, wait = job.target.items(), job.ledger.runs("job", 1), job.random.uniform(0, seconds)
            is_real = env and next(attempts) % REAL_COMMAND_EVERY == 0
            moment = kill_the_command(job, env, wait) if is_real else kill_a_fork(job, forks, wait)
            seconds *= 1.04 if moment else 0.7
            # A server frees a dead client's locks, and ends its last statement, in its own time.
            eventually(lambda: not job.ledger.running())
            job.check_after_fault(items)
            if (runs := job.ledger.runs("job", 1)) != earlier and runs[0].status == "failed":
                if runs[0].error == INTERRUPTED:
                    assert moment
                    tally.update(["kills", moment])
                else:
                    assert job.waiting_orders(runs[0])
            if not moment or tally["kills"] == kills:
                break
            if job.random.random() < 0.3:
                job.take_back_the_items()
        tally["orders left to `resolve`"] += job.finish()
    job.check_at_rest()


@pytest.mark.parametrize("kind", KINDS)
def test_killed_at_random_moments(nightly, kind, forks, tally, request):
    env = request.getfixturevalue("prefect_api").env if size(False, True) else None
    kill_again_and_again(nightly(kind), size(2, 125), forks, env, tally)


@whole_only
@pytest.mark.parametrize("kind", ["postgres", "http"])
def test_killed_with_shared_state(nightly, share_state, kind, forks, tally):
    share_state()
    kill_again_and_again(nightly(kind), 25, forks, None, tally)


@pytest.mark.parametrize("kind", ["sqlite", "http"])
def test_a_crash_before_each_write_that_lasts(nightly, kind, tally):
    job = nightly(kind)
    for number in count(size(job.random.randrange(20), 0), size(20, 1)):
        job.next_day()
        items = job.target.items()
        with failing_write(number) as failed, suppress(Crash):
            job.workspace.run()
        job.check_after_fault(items)
        if number % 2:
            job.take_back_the_items()
        tally["orders left to `resolve`"] += job.finish()
        if not failed:
            break
        tally["crashes"] += 1
    assert tally["crashes"]
    job.check_at_rest()


def check_that_they_took_turns(job, runs):
    spans = sorted((run.started, run.ended, run.status) for run in job.ledger.runs("job", runs))
    assert [status for _, _, status in spans] == ["success"] * runs
    assert all(spans[n][1] <= spans[n + 1][0] for n in range(runs - 1))
    job.check()


def test_ten_processes_at_once_take_turns(nightly, forks):
    (job := nightly("http")).next_day()
    processes = [forks.Process(target=Workspace.at(job.workspace.folder).run) for _ in range(10)]
    for process in processes:
        process.start()
    for process in processes:
        process.join()
    check_that_they_took_turns(job, 11)


@whole_only
@pytest.mark.parametrize(("kind", "server"), [("postgres", "configured"), ("http", "embedded")])
def test_ten_commands_at_once_take_turns(nightly, kind, server, prefect_api, tally):
    (job := nightly(kind)).next_day()
    env = prefect_api.env if server == "configured" else None
    processes = [job.workspace.start("run", "job", "--json", env=env) for _ in range(10)]
    printed = [process.communicate(timeout=900) for process in processes]
    assert [process.returncode for process in processes] == [0] * 10, printed
    assert sorted(json.loads(stdout)["steps"][2]["added"] for stdout, _ in printed) == [0] * 9 + [5]
    check_that_they_took_turns(job, 11)
    tally["runs"] = 10

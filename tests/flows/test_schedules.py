"""Schedules: their language, and their times as `list` and as Prefect's scheduler see them."""

import json
import subprocess
import sys
from datetime import UTC, datetime, timedelta
from itertools import islice

import pytest

from syncline.definitions.errors import DefinitionError
from syncline.definitions.schedule import Schedule
from syncline.definitions.timetable import due_times

STEPS = """
steps:
  - {source: {connection: inbox, files: feed.csv}, target: {connection: shop, table: item}}
"""


def utc(text):
    return datetime.fromisoformat(text).replace(tzinfo=UTC)


def times(after, count, **keys):
    return [f"{moment:%Y-%m-%d %H:%M}" for moment in islice(due_times(Schedule(**keys), utc(after)), count)]


@pytest.mark.parametrize("rule", [{"cron": "30 2 * * *"}, {"every": "1d", "start": "2026-01-01 02:30"}], ids=str)
def test_a_daily_run_happens_once_on_the_days_when_the_clocks_change(rule):
    spring = times("2027-03-27", 3, timezone="Europe/Berlin", **rule)
    assert spring == ["2027-03-27 01:30", "2027-03-28 01:30", "2027-03-29 00:30"]
    autumn = times("2027-10-30", 3, timezone="Europe/Berlin", **rule)
    assert autumn == ["2027-10-30 00:30", "2027-10-31 00:30", "2027-11-01 01:30"]


def test_hours_are_elapsed_time_whatever_the_clocks_do():
    found = times("2027-10-30 23:30", 3, every="1h", timezone="Europe/Berlin")
    assert found == ["2027-10-31 00:00", "2027-10-31 01:00", "2027-10-31 02:00"]


def test_a_month_that_lacks_the_day_takes_its_last():
    found = times("2027-01-01", 4, every="1mo", start="2027-12-31 06:00")
    assert found == ["2027-12-31 06:00", "2028-01-31 06:00", "2028-02-29 06:00", "2028-03-31 06:00"]


def test_a_schedule_runs_from_its_start_to_the_end_of_its_last_day():
    found = times("2027-01-01", 9, cron="0 0,22 * * *", start="2027-05-01", end="2027-05-02")
    assert found == ["2027-05-01 00:00", "2027-05-01 22:00", "2027-05-02 00:00", "2027-05-02 22:00"]


RULES = [
    {"cron": "30 2 * * *"},
    {"cron": "*/20 0-3 * * *"},
    {"cron": "0 9 13 * fri"},
    {"cron": "15 2 L * *"},
    {"cron": "0 2 * * sun#2"},
    {"cron": "@weekly"},
    {"cron": "0 2 * * *", "start": "2027-03-01"},
    {"every": "7m"},
    {"every": "24h", "start": "2026-06-01 02:30"},
    {"every": "36h", "start": "2027-10-01 12:00"},
    {"every": "1d"},
    {"every": "1d", "start": "2026-06-01 02:15"},
    {"every": "1d", "start": "2026-06-01 02:15:30"},
    {"every": "5d", "start": "2014-01-20 02:00", "end": "2027-11-30"},
    {"every": "1mo", "start": "2026-01-31 02:30"},
    {"every": "3mo", "start": "2027-11-30"},
]
# Around each zone's changes, and within them.
MOMENTS = {
    "UTC": ["2027-02-27"],
    "Europe/Berlin": ["2027-03-27 23:00", "2027-03-28 01:10", "2027-10-30 22:00", "2027-10-31 01:10"],
    "America/Santiago": ["2027-04-04 01:00", "2027-09-05 02:00"],
    "Australia/Lord_Howe": ["2027-04-03 13:00", "2027-10-02 14:00"],
}


@pytest.mark.parametrize("rule", RULES, ids=lambda rule: " ".join(rule.values()))
def test_prefects_scheduler_finds_the_same_times(rule):
    from prefect.server.schemas import schedules as server

    from syncline.flows.schedules import as_prefect, compile_rule

    for zone, moments in MOMENTS.items():
        for now in (utc(moment) + timedelta(seconds=1) for moment in moments):
            schedule = Schedule(**rule, timezone=zone)
            sent = as_prefect(compile_rule(schedule, now))
            stored = getattr(server, type(sent).__name__).model_validate_json(sent.model_dump_json())
            theirs = sorted(moment.timestamp() for moment in stored._get_dates_generator(n=40, start=now))[:30]
            assert [moment.timestamp() for moment in islice(due_times(schedule, now), 30)] == theirs, (zone, now)


@pytest.mark.parametrize(
    ("schedule", "message"),
    [
        ("{timezone: UTC}", "needs 'cron' or 'every'"),
        ("{cron: '0 2 * * *', every: 1h}", "not both"),
        ("{cron: '61 * * * *'}", "'cron' must be minute, hour"),
        ("{cron: 'R * * * *'}", "'cron' must be minute, hour"),
        ("{cron: '0 0 15W * *'}", "'cron' must be minute, hour"),
        ("{cron: '50-10/7 * * * *'}", "'cron' must be minute, hour"),
        ("{cron: '0 0 12 * * ?'}", "Quartz"),
        ("{cron: '0 0 30 2 *'}", "a day that never comes"),
        ("{every: 0m}", "such as 90s, 15m"),
        ("{every: 1h, timezone: Europe/Berln}", "Did you mean 'Europe/Berlin'?"),
        ("{every: 1h, timezone: ../x}", "no time zone"),
        ("{every: 1h, start: tomorrow}", "'start' must be a date"),
        ("{every: 1h, start: '2027-01-01T00:00Z'}", "Remove the offset"),
        ("{every: 1h, start: 2027-02-01, end: 2027-01-01}", "'end' lies before 'start'"),
        ("{every: 1h, missed: all}", "'missed' cannot be 'all'"),
        ("{every: 1h, parameters: {days: 1}, late_after: 1h}", "'late_after' has no effect"),
        ("{every: 1h}", "the parameter 'days' is required"),
        ("{every: 1h, parameters: {days: 1, dyas: 2}}", "no parameter 'dyas'. Did you mean 'days'?"),
        ("{every: 1h, parameters: {days: few}}", "must be a whole number"),
        ("[{every: 1h, parameters: {days: 1}}, {every: 1h, parameters: {days: 1}}]", "repeats an earlier one"),
    ],
)
def test_a_wrong_schedule_is_refused_with_its_line(workspace, sqlite, schedule, message):
    workspace.job("parameters: {days: {type: integer, required: true}}\n" + f"schedule: {schedule}" + STEPS)
    with pytest.raises(DefinitionError) as refusal:
        workspace.request()
    assert str(refusal.value).startswith("jobs/job.yaml:2: ") and message in str(refusal.value)


def test_list_shows_the_next_runs_without_importing_prefect(workspace, sqlite):
    workspace.job(
        """schedule:
  - {cron: "0 2 * * *", timezone: Asia/Tokyo, start: 2090-01-01, end: 2090-01-02}
  - {every: 1mo, start: "2090-01-01 12:00", end: 2090-01-31, full: true}
  - {every: 1m, enabled: false}"""
        + STEPS
    )
    workspace.job(STEPS, "manual")
    script = "import sys; from syncline.cli.main import invoke; invoke(['list', '--json']); print(*sys.modules)"
    listed, modules = subprocess.check_output([sys.executable, "-c", script], cwd=workspace.folder).splitlines()
    assert {job["job"]: job["next_runs"] for job in json.loads(listed)} == {
        "job": ["2089-12-31T17:00:00+00:00", "2090-01-01T12:00:00+00:00", "2090-01-01T17:00:00+00:00"],
        "manual": [],
    }
    assert not {b"prefect", b"pyarrow", b"httpx"} & set(modules.split())
    assert "2089-12-31 17:00:00" in workspace.cli("list", env={"TZ": "UTC"}).stdout

"""Each job's totals by day, week and month. They are added up as runs end, so years of runs cost no more to ask."""

from collections.abc import Sequence
from dataclasses import asdict, dataclass
from datetime import date, timedelta
from typing import TYPE_CHECKING, Any, Literal

from ...definitions.results import Counts
from ..database.connection import LedgerConnection

if TYPE_CHECKING:
    from .runs import Ledger

Period = Literal["day", "week", "month"]
STATUSES = ("success", "warning", "error", "failed")
COUNTS = tuple(asdict(Counts()))
_MOST_PERIODS = 20_000  # more months than these would begin before the calendar does
# The columns of `totals` that can be summed, each with how it is worked out from a day's runs.
_AGGREGATES = {
    **{status: f"count(*) FILTER (WHERE status = '{status}')" for status in STATUSES},
    "seconds": "sum(seconds)",
    "reading_seconds": "sum(seconds) FILTER (WHERE read > 0)",
    **{name: f"sum({name})" for name in COUNTS},
}
_SUMS = ", ".join(f"sum({column})" for column in _AGGREGATES)


@dataclass(frozen=True)
class PeriodTotals:
    """The sums over one job's runs in one period."""

    job: str
    start: date
    statuses: dict[str, int]  # the number of runs that ended in each
    counts: Counts
    seconds: float
    seconds_per_thousand: float | None  # over the runs that read something

    @property
    def runs(self) -> int:
        return sum(self.statuses.values())

    @property
    def failed_runs(self) -> int:
        return self.statuses["error"] + self.statuses["failed"]

    def to_json(self) -> dict[str, Any]:
        return {
            "job": self.job,
            "start": self.start.isoformat(),
            "runs": self.runs,
            **self.statuses,
            **asdict(self.counts),
            "seconds": self.seconds,
            "seconds_per_thousand": self.seconds_per_thousand,
        }


def totals(
    ledger: "Ledger", period: Period, job: str | None = None, since: date | None = None, until: date | None = None
) -> list[PeriodTotals]:
    """Returns the totals of each period and job, the oldest first. A period without runs is left out."""
    condition = "day BETWEEN $since AND $until"
    if job:
        condition += " AND job = $job"
    rows = ledger.query(
        f"SELECT job, {period}, {_SUMS} FROM totals WHERE {condition} GROUP BY {period}, job ORDER BY {period}, job",
        since=(since or date.min).isoformat(),
        until=(until or date.max).isoformat(),
        job=job,
    )
    return [_parse_totals(row) for row in rows]


def overall(ledger: "Ledger", since: date | None = None) -> dict[str, PeriodTotals]:
    """Returns, by job, the totals of all its runs since a day."""
    sql = f"SELECT job, min(day), {_SUMS} FROM totals WHERE day >= $since GROUP BY job ORDER BY job"
    rows = ledger.query(sql, since=(since or date.min).isoformat())
    return {row[0]: _parse_totals(row) for row in rows}


def periods_back(period: Period, count: int, until: date | None = None) -> date:
    """Returns the first day of the last `count` periods, that of `until` or today included."""
    start = start_of(period, until or date.today())
    for _ in range(min(count, _MOST_PERIODS) - 1):
        start = start_of(period, start - timedelta(days=1))
    return start


def start_of(period: Period, day: date) -> date:
    """Returns the first day of the period that a day lies in. Weeks start on Monday."""
    if period == "week":
        return day - timedelta(days=day.weekday())
    if period == "month":
        return day.replace(day=1)
    return day


def refresh_totals(connection: LedgerConnection, job: str, day: str) -> None:
    """Works a job's totals for one day out anew from its runs."""
    connection.execute("DELETE FROM totals WHERE job = $job AND day = $day", job=job, day=day)
    connection.execute(
        f"""INSERT INTO totals (job, day, week, month, {", ".join(_AGGREGATES)})
        SELECT job, day, $week, $month, {", ".join(_AGGREGATES.values())} FROM runs
        WHERE day = $day AND job = $job AND status <> 'running' GROUP BY job, day""",
        job=job,
        day=day,
        week=start_of("week", date.fromisoformat(day)).isoformat(),
        month=start_of("month", date.fromisoformat(day)).isoformat(),
    )


def _parse_totals(row: Sequence[Any]) -> PeriodTotals:
    job, start, *values = row
    sums = dict(zip(_AGGREGATES, values, strict=True))
    statuses: dict[str, int] = {status: int(sums[status]) for status in STATUSES}
    counts = Counts(**{name: int(sums[name]) for name in COUNTS})
    seconds_per_thousand = None
    if counts.read:
        seconds_per_thousand = round(sums["reading_seconds"] * 1000 / counts.read, 4)
    return PeriodTotals(
        job, date.fromisoformat(start), statuses, counts, round(sums["seconds"], 3), seconds_per_thousand
    )

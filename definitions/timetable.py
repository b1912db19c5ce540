"""The moments at which a schedule falls due, as Prefect's scheduler finds them."""

import heapq
from calendar import monthrange
from collections.abc import Iterable, Iterator
from datetime import UTC, datetime, timedelta
from itertools import count
from zoneinfo import ZoneInfo

from .schedule import Schedule

# What `every` counts from without a `start`: midnight on a Monday that is the first of January.
_ORIGIN = datetime(2024, 1, 1)


def instant(wall: datetime, zone: ZoneInfo) -> datetime:
    """A time that the clocks skip comes as much later as they jump. One that they repeat is the first."""
    return wall.replace(tzinfo=zone).astimezone(UTC)


def is_skipped(wall: datetime, zone: ZoneInfo) -> bool:
    return instant(wall.replace(fold=1), zone) < instant(wall, zone)


def origin(schedule: Schedule) -> datetime:
    return schedule.start or _ORIGIN


def covers(schedule: Schedule, moment: datetime) -> bool:
    start, end = (wall and instant(wall, schedule.timezone) for wall in (schedule.start, schedule.end))
    return (start or moment) <= moment <= (end or moment)


def next_runs(schedules: Iterable[Schedule], after: datetime) -> Iterator[datetime]:
    """Of all that are enabled, in order."""
    return _rising(heapq.merge(*(due_times(one, after) for one in schedules if one.enabled)), after)


def due_times(schedule: Schedule, after: datetime) -> Iterator[datetime]:
    zone = schedule.timezone
    if schedule.start:
        after = max(after, instant(schedule.start, zone) - timedelta(seconds=1))
    step = schedule.every and schedule.every.elapsed
    if step:
        first = instant(origin(schedule), zone)
        moments = (first + number * step for number in count((after - first) // step))
    else:
        # Just after the clocks have jumped, the times that they skipped are still to come.
        offset = min((after - timedelta(days=back)).astimezone(zone).utcoffset() or timedelta() for back in (0, 1))
        moments = _in_order(wall_times(schedule, after.astimezone(UTC).replace(tzinfo=None) + offset), zone)
    for moment in _rising(moments, after):
        if not covers(schedule, moment):
            return
        yield moment


def wall_times(schedule: Schedule, since: datetime) -> Iterator[datetime]:
    """What the clock shows, for cron, days and months; from `since` or a little earlier."""
    first = origin(schedule)
    every = schedule.every
    if every is None:
        from croniter import croniter

        yield from croniter(schedule.cron or "", since.replace(microsecond=0)).all_next(datetime)
    elif every.unit == "d":
        step = timedelta(days=every.count)
        yield from (first + number * step for number in count(max(0, (since - first) // step)))
    else:
        passed = (since.year - first.year) * 12 + since.month - first.month
        for number in count(max(0, passed // every.count)):
            year, month = divmod(first.year * 12 + first.month - 1 + number * every.count, 12)
            yield first.replace(year, month + 1, min(first.day, monthrange(year, month + 1)[1]))


def _in_order(walls: Iterable[datetime], zone: ZoneInfo) -> Iterator[datetime]:
    """A skipped 02:30 comes after 03:00."""
    waiting: list[datetime] = []
    for wall in walls:
        heapq.heappush(waiting, instant(wall, zone))
        while waiting and waiting[0] <= min(instant(wall.replace(fold=fold), zone) for fold in (0, 1)):
            yield heapq.heappop(waiting)


def _rising(moments: Iterable[datetime], after: datetime) -> Iterator[datetime]:
    for moment in moments:
        if moment > after:
            yield (after := moment)

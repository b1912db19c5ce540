"""A run, a plan's differences and rejects, as text for a person."""

import shlex
from collections.abc import Iterable, Mapping
from datetime import datetime
from typing import TYPE_CHECKING, Any

from ..definitions.errors import plural
from ..definitions.results import Counts, RunResult, StepResult, short_id
from ..flows.wording import took
from ..state.ledger import seconds_of
from .commands import Common
from .terminal import paint, plain, print_table, say, status_word

if TYPE_CHECKING:
    from ..delta.differences import Difference
    from ..tasks.planning.preview import Sample

_MARKS = {"added": ("+", "green"), "changed": ("~", "yellow"), "deleted": ("-", "red"), "held": ("?", "cyan")}
_LONGEST_VALUE = 60


def command(words: str, common: Common) -> str:
    """A command to copy, which works from the same folder."""
    options = [
        *(["--env", common.env] if common.env else []),
        *(["--project", str(common.project)] if common.project else []),
    ]
    return paint(f"syncline {words} {shlex.join(options)}".rstrip(), "bold")


def local_time(stamp: str | None) -> str:
    return datetime.fromisoformat(stamp).astimezone().strftime("%Y-%m-%d %H:%M:%S") if stamp else ""


def duration(run: RunResult) -> str:
    return took(seconds_of(run)) if run.started and run.ended else ""


def print_run(run: RunResult, common: Common, rejects: Iterable[Mapping[str, Any]] = ()) -> None:
    short = short_id(run.run)
    details = ", ".join(filter(None, [f"{run.command} {short}", local_time(run.started), duration(run)]))
    say(f"{paint(run.job, 'bold')}: {status_word(run.status)} {paint(f'({details})', 'dim')}")
    for name, value in run.parameters.items():
        say(f"  {name} = {plain(value)}")
    if run.steps:
        names = run.counts.worth_showing
        rows = ([plain(step.name), status_word(step.status), *_count_cells(step, names)] for step in run.steps)
        print_table(["step", "status", *names], rows, numbers=names, indent="  ")
    for step in run.steps:
        _print_notes(step, f"{plain(step.name)}: ")
        for output in step.outputs:
            say(f"  {plain(step.name)}: wrote {plain(output.name)} ({plural(output.records, 'record')})")
    if run.error and not any(step.error for step in run.steps):
        say(paint(f"  {plain(run.error)}", "red"))
    for entry in rejects:
        say(f"  {reject_line(entry)}")
    if run.counts.listed:
        say(f"  All rejects and warnings: {command(f'rejects {short}', common)}")
    if run.counts.held:
        say(f"  To apply what is held: {command(f'approve {short}', common)}")


def _count_cells(step: StepResult, names: list[str]) -> list[str]:
    has_counts = step.kind == "data" or step.had_data is not None
    return [f"{getattr(step.counts, name):,}" if has_counts else "" for name in names]


def print_plan(plan: RunResult, samples: Mapping[str, "Sample"]) -> None:
    for step in plan.steps:
        counts, sample = step.counts, samples.get(step.name)
        headline = _intentions(counts) if step.status in ("success", "warning") else status_word(step.status)
        say(f"{paint(plain(step.name), 'bold')}: {headline if step.kind == 'data' else step.kind}")
        if sample:
            _print_sample(sample, counts)
        _print_notes(step, "")
    say(paint("This is a plan: nothing was written.", "dim"))


def _print_sample(sample: "Sample", counts: Counts) -> None:
    for operation, (mark, _) in _MARKS.items():
        shown = [difference for difference in sample.differences if difference.operation == operation]
        for difference in shown:
            _print_difference(difference)
        _print_rest(sample.totals.get(operation, 0) - len(shown), mark)
    for entry in sample.rejects:
        say(f"  {reject_line(entry)}")
    _print_rest(counts.listed - len(sample.rejects), "!")


def reject_line(entry: Mapping[str, Any]) -> str:
    place = f"{entry['file']}:{entry['line']}" if entry["file"] else None
    value = None if entry["value"] is None else shown_value(entry["value"])
    cell = " = ".join(filter(None, [entry["field"], value]))
    parts = [place, entry["key"] and f"[{entry['key']}]", cell and f"{cell}:", entry["reason"]]
    mark = paint("!", "red") if entry["kind"] == "rejected" else paint(f"! {entry['kind']}:", "yellow")
    return f"{mark} {plain(' '.join(filter(None, parts)))}"


def _intentions(counts: Counts) -> str:
    verbs = {"add": counts.added, "change": counts.changed, "delete": counts.deleted, "hold": counts.held}
    verbs |= {"reject": counts.rejected, "defer": counts.deferred, "skip": counts.skipped}
    intended = ", ".join(f"{count:,} to {verb}" for verb, count in verbs.items() if count)
    return f"{intended or 'no changes'} ({counts.read:,} read, {counts.unchanged:,} unchanged)"


def _print_difference(difference: "Difference") -> None:
    mark, colour = _MARKS[difference.operation]
    head = paint(f"{mark} {plain(difference.key)}".rstrip(), colour)
    if difference.before and difference.after:
        say(f"  {head}")
        for name, new in difference.after.items():
            old = shown_value(difference.before[name])
            say(f"      {plain(name)}: {paint(old, 'red')} → {paint(shown_value(new), 'green')}")
        return
    values = ", ".join(
        f"{plain(n)}: {shown_value(v)}" for n, v in (difference.after or difference.before).items() if v is not None
    )
    remark = {"held": f"{difference.kind}  ", "changed": "sent again"}.get(difference.operation, "")
    say(f"  {head}  {paint(remark + values, 'dim')}")


def _print_rest(count: int, mark: str) -> None:
    if count > 0:
        say(paint(f"  {mark} … and {count:,} more", "dim"))


def _print_notes(step: StepResult, prefix: str) -> None:
    for note in step.notes:
        say(paint(f"  {prefix}{plain(note.text)}", "yellow" if note.level == "warning" else "dim"))
    if step.error:
        say(paint(f"  {prefix}{plain(step.error)}", "red"))


def shown_value(text: str | None) -> str:
    if text is None:
        return "NULL"
    shown = plain(text if len(text) <= _LONGEST_VALUE else text[: _LONGEST_VALUE - 1] + "…")
    return (
        shown if shown and shown == shown.strip() and not {",", ":"} & set(shown) and shown != "NULL" else f'"{shown}"'
    )

"""The order of a job's steps, and of jobs that are run together."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from itertools import combinations, permutations

from .resolved import AnyResolved, ResolvedJob, ResolvedStep, bare_name

Graph = Mapping[str, Sequence[str]]  # by name, the names that go before it
Table = tuple[str, str]  # a connection, and a table's bare name


def in_order(graph: Graph) -> list[str]:
    """The names in their given order, except that each comes after those it depends on."""
    remaining = dict(graph)
    ordered = []
    while remaining:
        name = next(name for name, before in remaining.items() if remaining.keys().isdisjoint(before))
        del remaining[name]
        ordered.append(name)
    return ordered


def step_graph(job: ResolvedJob) -> Graph:
    """What each step waits for: its `needs`, and what the tables that it reads and writes imply."""
    pairs = list(combinations(job.all_steps, 2))  # each in the job's order
    implied = []
    if job.definition.parallel != 1:
        implied += [(earlier.name, later.name) for earlier, later in pairs if feeds(earlier, later)]
        implied += [(later.name, earlier.name) for earlier, later in pairs if feeds(later, earlier)]
    written = {step.name: set(tables_written(step)) for step in job.all_steps}
    used = {step.name: written[step.name] | tables_read(step) for step in job.all_steps}
    for earlier, later in combinations(written, 2):
        if written[earlier] & used[later] or written[later] & used[earlier]:
            implied.append((earlier, later))
    needs = {step.name: step.definition.needs for step in job.all_steps}
    return _with_implied(needs, implied)


def job_graph(jobs: Sequence[ResolvedJob]) -> Graph:
    """What each of these jobs waits for among them: its `needs`, the jobs that start it, and those that feed it."""
    names = {job.name for job in jobs}
    needs = {}
    links = []
    calls = []
    written: dict[str, set[Table]] = {}
    looked_up: dict[str, set[Table]] = {}
    for job in jobs:
        needs[job.name] = [name for name in job.definition.needs if name in names]
        links += [(job.name, name) for name in job.definition.linked_jobs if name in names]
        calls += [(job.name, name) for name in job.definition.called_jobs if name in names]
        written[job.name] = set()
        looked_up[job.name] = set()
        for step in job.steps:
            written[job.name].update(tables_written(step))
            looked_up[job.name].update(step.looks_up)
        looked_up[job.name] -= written[job.name]
    lookups = [(first, then) for first, then in permutations(needs, 2) if written[first] & looked_up[then]]
    return _with_implied(needs, [*links, *calls, *lookups])


def feeds(first: AnyResolved, then: AnyResolved) -> bool:
    """Whether the second looks up a table that the first writes."""
    return isinstance(then, ResolvedStep) and not then.looks_up.isdisjoint(tables_written(first))


def tables_written(step: AnyResolved) -> Iterator[Table]:
    """The step's target and the tables of its children, as far as its definition tells."""
    if not isinstance(step, ResolvedStep) or not step.target.name:
        return
    yield step.writes
    for child in step.definition.children:
        if child.table:
            yield step.connection, bare_name(child.table)


def tables_read(step: AnyResolved) -> set[Table]:
    """The tables of the step's sources and lookups, as far as its definition tells."""
    if not isinstance(step, ResolvedStep):
        return set()
    tables = set(step.looks_up)
    for source in (step.source, *step.child_sources.values()):
        selection = source.options.selection()
        table = selection.get("table") or selection.get("from")
        if table:
            tables.add((source.connection or "", bare_name(table)))
    return tables


def _with_implied(needs: Graph, implied: Iterable[tuple[str, str]]) -> Graph:
    """The graph with each implied (first, then) added, unless it contradicts `needs` or an earlier one."""
    graph = {name: list(dict.fromkeys(before)) for name, before in needs.items()}
    for first, then in implied:
        if first not in graph[then] and not _waits_for(graph, first, then):
            graph[then].append(first)
    return graph


def _waits_for(graph: Graph, name: str, other: str) -> bool:
    """Whether `name` depends on `other`, directly or not."""
    to_visit = [name]
    seen = set()
    while to_visit and other not in seen:
        unseen = set(graph[to_visit.pop()]) - seen
        seen |= unseen
        to_visit += unseen
    return other in seen

"""The one guard for all that a step removes: its own rows, its children, and what the database cascades to."""

from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass

import pyarrow as pa

from ...definitions.errors import plural
from ...delta.arrays import keep_where, mask, numbers
from ...delta.deletes import Deletes, as_held
from ...delta.dependents import Dependents, count_dependents, describe
from ...delta.guard import Evidence, reason_to_hold
from ...delta.plan import Operation
from ...delta.rows import NEWS, VERDICT, Verdict
from ..opening.open_step import OpenStep
from .child_guard import ChildGuard
from .dependents import reason_to_keep, with_dependents
from .draft import Draft


@dataclass(frozen=True)
class ReadFacts:
    """What a step's read tells about whether absence from it can be believed."""

    unreadable_keys: int
    filter: str | None  # None: the read was not complete
    unsure_owner: str | None


class Guard:
    """Sees each partition, and then holds whatever looks like an accident."""

    def __init__(self, opened: OpenStep, draft: Draft) -> None:
        self._opened = opened
        self._draft = draft
        self._live = 0
        self._still_held = 0
        self._doubtful = 0
        self.children = ChildGuard(opened, draft)

    def see(self, deletes: Deletes) -> None:
        self._live += deletes.live
        self._still_held += int((numbers(deletes.held[VERDICT]) == Verdict.DELETE).sum())
        self._doubtful += len(deletes.doubtful)
        self._hold([deletes.doubtful])

    def check(self, facts: ReadFacts, saw_target: bool) -> None:
        """`saw_target`: the changes were compared with the target, and not only with the snapshot."""
        draft = self._draft
        if not self._opened.step.target.holds_all:
            self.children.check(saw_target)
        if self._opened.step.definition.delete is None:
            return
        if self._still_held:
            draft.warn(f"Still held from an earlier run: {plural(self._still_held, 'delete')}.")
        if self._doubtful:
            draft.warn(
                f"Held {plural(self._doubtful, 'delete')}: "
                "a lookup in the key missed, and its record may be the one that such a row was made from."
            )
        deletes = draft.new_spool()
        deletes.extend(with_dependents(self._opened, Operation.DELETE, draft.deletes))
        draft.deletes.close()
        draft.deletes = deletes
        if self._opened.run.approves or not len(deletes):
            return
        dependents = count_dependents(deletes)
        reason = self._reason_to_hold(facts, dependents)
        if reason is None:
            return
        text = f"Held {plural(len(deletes), 'delete')}: {reason}."
        if dependents:
            text += f" Approving also removes {describe(dependents)}."
        draft.warn(text)
        self._hold(deletes)
        draft.deletes = draft.new_spool()

    def _reason_to_hold(self, facts: ReadFacts, dependents: Counter[Dependents]) -> str | None:
        definition = self._opened.step.definition
        assert definition.delete is not None and self._opened.state is not None
        earlier_filter = self._opened.state.snapshot.manifest.filter
        evidence = Evidence(
            deletes=len(self._draft.deletes),
            still_held=self._still_held,
            live=self._live,
            max_percent=definition.delete.max_percent,
            read=self._draft.counts.read,
            allow_empty=definition.source.allow_empty,
            unreadable_keys=facts.unreadable_keys,
            guess=next(iter(self._opened.feed.reading.guesses), None),
            filter_changed=bool(facts.filter and earlier_filter and facts.filter != earlier_filter),
            unsure_owner=facts.unsure_owner,
        )
        reason = reason_to_hold(evidence)
        if reason or not evidence.read:
            return reason
        of_changes = count_dependents(self._draft.changes)
        together = Counter({kind: count + of_changes[kind] for kind, count in dependents.items()})
        return reason_to_keep(self._opened, together)

    def _hold(self, deletes: Iterable[pa.Table]) -> None:
        for rows in deletes:
            self._draft.held.add(as_held(rows, self._opened.shape))
            self._draft.learned.add(keep_where(rows, mask(rows[NEWS])))

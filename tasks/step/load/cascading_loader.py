"""Loads a plan into a table in which a delete can take other rows along."""

from collections import Counter
from dataclasses import replace
from typing import Any, cast

import pyarrow as pa

from ....connectors.protocols import CascadingWriter, Outcome, Outcomes, ReadableTarget, Writer
from ....definitions.errors import plural
from ....definitions.results import Note
from ....delta.changes.dependents import Dependents, count_dependents, describe
from ....delta.plan import Operation
from ....delta.rows import BEFORE
from ....delta.shape import Shape
from ..spool import Spools
from .batch_loader import BatchLoader
from .before_images import all_with_images, replaces_doubted, shape_of_changes, shape_of_deletes, with_images
from .triggers import TooManyRemoved, TriggerGuard


class CascadingLoader(BatchLoader):
    """For a CascadingTarget. It keeps each replaced row as it is at that moment, and weighs what triggers remove."""

    def __init__(self, *arguments: Any, spools: Spools) -> None:
        super().__init__(*arguments)
        self._spools = spools
        # A child that moves would be missing from the image of a former parent that is written after the new one.
        self._takes_images_first = any(child.moving is not None for child in self._shape.children.values())
        announced = self._checkpoint.base.manifest.announced if self._context.mode.is_approved else None
        self._triggers = TriggerGuard(self._bound.definition, self._shape, announced or {})
        self._change_image = self._shape
        self._delete_image = self._shape
        if not self._step_plan.has_before_images:
            table = cast(ReadableTarget, self._target)
            if len(self._plan.changes):
                self._change_image = shape_of_changes(self._bound, table)
            if len(self._plan.deletes):
                self._delete_image = shape_of_deletes(self._bound, table)
        self._held: list[pa.Table] = []  # deletes that were taken back
        self._held_losses: Counter[Dependents] = Counter()  # what triggers had removed with them
        self._reason_to_hold = ""

    def _send_plan(self) -> None:
        if self._takes_images_first:
            with self._writer() as writer:
                table = cast(CascadingWriter, writer)
                changes = all_with_images(self._plan.changes, self._change_image, table, self._context, self._spools)
                deletes = all_with_images(self._plan.deletes, self._delete_image, table, self._context, self._spools)
                if self.commits_batches:  # or its locks would be in the way of the other writers
                    writer.commit()
            self._plan = replace(self._plan, changes=changes, deletes=deletes)
        super()._send_plan()

    def _hand_over(
        self, writer: Writer, operation: Operation, rows: pa.Table, blocked_for: list[str] | None
    ) -> tuple[pa.Table, Outcomes]:
        writer = cast(CascadingWriter, writer)
        if operation == Operation.ADD and blocked_for:
            return rows, writer.add_in_circles(rows)
        if operation == Operation.DELETE:
            rows = self._with_images(writer, writer.lock_deletes(rows), self._delete_image)
        elif operation == Operation.CHANGE and BEFORE in rows.schema.names:  # else this run has just added the row
            if not blocked_for and self._changed_as_planned(writer, rows):
                return rows, {}
            rows = self._with_images(writer, rows, self._change_image)
        if operation == Operation.ADD or blocked_for:
            return super()._hand_over(writer, operation, rows, blocked_for)
        if operation == Operation.CHANGE or self._context.mode.restores:
            return self._triggers.write_each(writer, operation, rows)
        try:
            return self._triggers.write(writer, operation, rows)
        except TooManyRemoved as error:
            with self._lock:
                self._held.append(rows)
                self._held_losses += error.losses
                self._reason_to_hold = error.reason
                self._checkpoint.record(operation, rows, dict.fromkeys(range(len(rows)), (Outcome.REJECTED, "")))
            return rows.slice(0, 0), {}

    def _with_images(self, writer: CascadingWriter, rows: pa.Table, shape: Shape) -> pa.Table:
        if self._takes_images_first:
            return rows
        return with_images(rows, shape, writer)

    def _changed_as_planned(self, writer: CascadingWriter, rows: pa.Table) -> bool:
        """Makes the changes if the plan's BEFORE is proven to be what they replace, which spares reading them."""
        if not self._step_plan.saw_target or replaces_doubted(rows):
            return False
        return writer.change_if_unedited(rows)

    def _may_go_together(self) -> list[Operation]:
        """Adds too, when rows are restored: those that were in the table before may refer to each other."""
        operations = super()._may_go_together()
        if self._context.mode.restores:
            operations.append(Operation.ADD)
        return operations

    def _prepare(self) -> None:
        super()._prepare()
        self._outcomes.notes.extend(Note("warning", text) for text in self._triggers.warnings)
        if self._held:
            dependents = count_dependents(self._held) + self._held_losses
            self._outcomes.hold_deletes(self._held, dependents)
            deletes = plural(sum(map(len, self._held)), "delete")
            text = (
                f"Held {deletes}: {self._reason_to_hold}. Approving also removes {describe(dependents)}, "
                "and `undo` cannot put back what a trigger removes."
            )
            self._outcomes.notes.append(Note("warning", text))

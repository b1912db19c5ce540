"""Which of the ledger's marks of files are a step's own, although its job, it or a connection may have been renamed."""

from contextlib import suppress
from dataclasses import replace

from ...definitions.document import Place
from ...definitions.errors import SynclineError
from ...state.ledger import Ledger, files_read
from ...state.ledger.files_read import FileConsumer, FileRecord
from ...state.ledger.generations import generation_records
from ..context import StepContext
from ..resolved import AnyResolved, ResolvedStep
from ..step.destination.origins import digest, origin_of, remembers
from ..step.destination.other_writers import OtherWriters


class StepMarks:
    """The marks of one step in the folder of one connection."""

    def __init__(self, step: AnyResolved, connection: str, place: Place, context: StepContext, ledger: Ledger) -> None:
        self._step = step
        self._context = context
        self._ledger = ledger
        address = digest(context.connection(connection, place).address())
        self.consumer = FileConsumer(
            step.job, step.name, connection, "/".join(step.writes), address, self._target_address()
        )

    def load(self, settled_too: bool) -> list[FileRecord]:
        """The step's own marks, and those of any step that it may have been before a rename. The oldest first."""
        other_writers = None
        former_names = []
        if isinstance(self._step, ResolvedStep):
            other_writers = OtherWriters(self._context.project, self._step)
            former_names = self._former_names(self._step, other_writers)
        marks = files_read.file_records(self._ledger, self.consumer, former_names, settled_too)
        consumers = {mark.consumer for mark in marks}
        formers = {consumer for consumer in consumers if (consumer.job, consumer.step) in former_names}
        own = self._predecessors(formers)
        own |= {consumer for consumer in consumers - formers if self._is_own(consumer, other_writers)}
        return [mark for mark in marks if mark.consumer in own]

    def follow_renames(self, consumers: set[FileConsumer]) -> None:
        """Gives the marks the present names and addresses, so that these can change one after another."""
        mine = self.consumer
        for consumer in consumers - {mine}:
            if not remembers(self._step):
                new = mine
            elif self._does_the_same(consumer):
                new = replace(mine, job=consumer.job, step=consumer.step)  # these move with the step's memory
            else:
                new = replace(consumer, connection=mine.connection, address=mine.address)
            if new != consumer:
                files_read.replace_consumer(self._ledger, consumer, new)

    def _target_address(self) -> str:
        step = self._step
        if isinstance(step, ResolvedStep):
            with suppress(SynclineError):  # a step that is not to run may lack its secrets
                connection = self._context.connection(step.connection, step.place / "target")
                return digest([connection.address(), step.writes[1]])
        return "/".join(step.writes)

    def _former_names(self, step: ResolvedStep, other_writers: OtherWriters) -> list[tuple[str, str]]:
        """The job and name of each step whose memory this one is about to take over, or else to stop at."""
        if not remembers(step) or not step.definition.enabled or not self._context.mode.stops_if_unsettled:
            return []
        owners = [record.owner for record in generation_records(self._ledger).values()]
        if any((owner.job, owner.step) == (step.job, step.name) for owner in owners):
            return []
        origin = origin_of(step, self._context)
        gone = [owner for owner in owners if owner.origin == origin and not other_writers.exists(owner)]
        return [(owner.job, owner.step) for owner in gone]

    def _predecessors(self, formers: set[FileConsumer]) -> set[FileConsumer]:
        """Of several steps that shared its source, those that it was: the ones with its target, then with its name."""
        with_target = {consumer for consumer in formers if self._does_the_same(consumer)} or formers
        return {consumer for consumer in with_target if consumer.step == self.consumer.step} or with_target

    def _is_own(self, consumer: FileConsumer, other_writers: OtherWriters | None) -> bool:
        if (consumer.job, consumer.step) == (self.consumer.job, self.consumer.step):
            # A step that remembers what it has sent stops at another target, until a person has decided.
            return remembers(self._step) or self._does_the_same(consumer)
        return other_writers is not None and self._does_the_same(consumer) and other_writers.is_gone(consumer)

    def _does_the_same(self, consumer: FileConsumer) -> bool:
        """Whether it reads the same folder into the same target, going by their names or their addresses."""
        mine = self.consumer
        if consumer.connection != mine.connection and consumer.address != mine.address:
            return False
        if consumer.target == mine.target or consumer.target_address == mine.target_address:
            return True
        # Format 1 has only names, and one that no connection bears any more may have been changed to this one.
        # If it was not, a step that remembers what it has sent stops.
        connection, _, table = consumer.target.partition("/")
        is_renamed = connection not in self._context.project.connections and table == self._step.writes[1]
        return not consumer.address and is_renamed and remembers(self._step)

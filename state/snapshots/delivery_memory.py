"""What the steps under `mode: once` and `mode: append` remember having sent: a snapshot, and rows in the ledger.

The two are checked against each other. A manifest has a generation, and the ledger records which generations it may
have. So either shows when the other was lost, or restored from an older copy.
"""

from dataclasses import dataclass, replace
from pathlib import Path

from ..folders import place_of
from ..ledger.generations import (
    GenerationRecord,
    generation_records,
    record_next_generation,
    remove_records,
    require_newest_generation,
    transfer_records,
)
from ..ledger.runs import Ledger
from ..storage.local import store_of
from ..storage.manifest import Damaged, Manifest, StepIdentity, read_manifest
from .snapshot import Snapshot, publish
from .step_state import folders_in_use


@dataclass(frozen=True)
class DeliveryMemory:
    """A snapshot's manifest and the ledger's record of it. One of the two may be missing."""

    folder: Path
    owner: StepIdentity
    manifest: Manifest | None
    generation_record: GenerationRecord | None

    @property
    def name(self) -> str:
        return f"{self.owner.job}.{self.owner.step}"

    @property
    def generation(self) -> int:
        if self.manifest is None:
            return 0
        return self.manifest.generation

    @property
    def is_snapshot_behind(self) -> bool:
        """Whether the snapshot is lost, or older than the ledger says."""
        return self.generation_record is not None and self.generation < self.generation_record.oldest

    @property
    def is_ledger_behind(self) -> bool:
        """Whether the ledger is lost, or older than the snapshot."""
        if self.generation_record is None:
            return self.generation > 0
        return self.generation > self.generation_record.newest


def memory_in(ledger: Ledger, folder: Path) -> DeliveryMemory | None:
    """Returns the memory whose snapshot belongs in this folder."""
    return _read_memory(folder, generation_records(ledger).get(place_of(folder)))


def all_memories(ledger: Ledger, targets: Path) -> list[DeliveryMemory]:
    """Returns the memories of every step and target, the last to have sent anything first."""
    records = generation_records(ledger)
    folders = set(folders_in_use(targets))
    folders.update(targets / place for place in records)
    memories = []
    for folder in sorted(folders):
        memory = _read_memory(folder, records.get(place_of(folder)))
        if memory:
            memories.append(memory)
    return sorted(memories, key=_last_stored, reverse=True)


def advance_generation(ledger: Ledger, snapshot: Snapshot) -> Snapshot:
    """Gives the snapshot a new generation. Wherever a crash cuts this short, the snapshot and the ledger agree."""
    generation = _record_next_generation(ledger, snapshot, allow_present=True)
    snapshot = publish(snapshot.folder, replace(snapshot.manifest, generation=generation))
    require_newest_generation(ledger, place_of(snapshot.folder))
    return snapshot


def require_next_generation(ledger: Ledger, snapshot: Snapshot) -> int:
    """Makes the snapshot count as behind the ledger, until it has the generation that this returns."""
    return _record_next_generation(ledger, snapshot, allow_present=False)


def transfer_memory(ledger: Ledger, memory: DeliveryMemory, folder: Path, owner: StepIdentity) -> None:
    """Gives all of a memory's rows in the ledger to the step whose snapshot belongs in `folder`."""
    transfer_records(ledger, place_of(memory.folder), memory.owner, place_of(folder), owner)


def finish_moves(ledger: Ledger, root: Path) -> None:
    """Moves each snapshot of a target that a killed run left in its old folder after `transfer_memory`.

    `root` is the target's folder. The caller holds the target's lock.
    """
    targets = root.parent
    present = folders_in_use(targets, root.name)
    for place, record in generation_records(ledger).items():
        folder = targets / place
        if folder.parent != root or folder in present:
            continue
        for memory in all_memories(ledger, targets):
            is_left_behind = memory.generation_record is None and _renamed(memory.owner, record.owner) == record.owner
            if is_left_behind and 0 < memory.generation <= record.newest:
                store_of(folder).rename(memory.folder, folder)
                break


def forget_memory(ledger: Ledger, folder: Path) -> None:
    """Removes the ledger's record of a snapshot, and the snapshot's outbox."""
    remove_records(ledger, place_of(folder))


def _read_memory(folder: Path, record: GenerationRecord | None) -> DeliveryMemory | None:
    try:
        manifest = read_manifest(folder)
    except Damaged:
        if record is None:
            return None
        return DeliveryMemory(folder, record.owner, None, record)
    owner = manifest.owner
    if record:
        # A move that was cut short may have left the former name in the manifest.
        owner = _renamed(owner, record.owner)
    return DeliveryMemory(folder, owner, manifest, record)


def _last_stored(memory: DeliveryMemory) -> str:
    if memory.generation_record is None:
        return ""
    return memory.generation_record.stored


def _renamed(owner: StepIdentity, other: StepIdentity) -> StepIdentity:
    """Returns `owner` under the job and step names of `other`."""
    return replace(owner, job=other.job, step=other.step)


def _record_next_generation(ledger: Ledger, snapshot: Snapshot, allow_present: bool) -> int:
    """Records and returns the snapshot's next generation. With `allow_present`, its present one stays valid too."""
    manifest = snapshot.manifest
    return record_next_generation(ledger, place_of(snapshot.folder), manifest.owner, manifest.generation, allow_present)

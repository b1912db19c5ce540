"""Works out what an import does to a project's files. It writes none."""

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

from ...definitions.names import loosely
from .draft import Draft, Loss
from .export import ExportedJob
from .job import job_of
from .job_files import ImportedFile, identity_in, outcome, text_of
from .names import slug, unused_name
from .questions import Questions


@dataclass(frozen=True)
class Imported:
    """What becomes of one job of the export."""

    name: str  # Optimizely's
    path: Path
    outcome: ImportedFile | None  # None: nothing of it could be carried over
    waits_for: list[str]
    losses: list[Loss]

    @property
    def is_conflict(self) -> bool:
        return self.outcome is not None and self.outcome.word == "conflict"


def convert(
    exports: Mapping[Path, list[ExportedJob]], questions: Questions, existing: Mapping[Path, str], folder: Path
) -> list[Imported]:
    """What becomes of each job. `existing` has the text of the project's job files. New ones go into `folder`."""
    skipped = set(map(loosely, questions.skipped))
    jobs: dict[str, tuple[Path, ExportedJob]] = {}  # by identity, with its export
    for file, exported in exports.items():
        for job in exported:
            if loosely(job.name) not in skipped:
                jobs[job.identity] = (file, job)
    paths = _paths([job for _, job in jobs.values()], existing, folder)

    def convert_job(identity: str, names: Mapping[str, str]) -> Imported:
        file, job = jobs[identity]
        path = paths[identity]
        draft = Draft(job, file.stem, questions)
        content = job_of(draft, names)
        result = None
        if content:
            result = outcome(existing.get(path), text_of(content, draft, file.name))
        return Imported(job.name, path, result, draft.waits_for, draft.losses)

    # A job can be linked to only once it is known to get a file, so each is converted twice.
    names = {identity: path.stem for identity, path in paths.items()}
    for identity in jobs:
        if not convert_job(identity, {}).outcome and paths[identity] not in existing:
            del names[identity]
    return [convert_job(identity, names) for identity in jobs]


def _paths(jobs: list[ExportedJob], existing: Mapping[Path, str], folder: Path) -> dict[str, Path]:
    """Each job's file by its identity: the one that an earlier import wrote, or else a new one."""
    paths: dict[str, Path] = {}
    for path, text in existing.items():
        identity = identity_in(text)
        if identity:
            paths.setdefault(identity, path)
    taken = {path.stem.casefold() for path in existing}
    for job in jobs:
        if job.identity not in paths:
            name = unused_name(slug(job.name) or "job", taken)
            taken.add(name)
            paths[job.identity] = folder / f"{name}.yaml"
    return paths

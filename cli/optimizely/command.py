"""The `import optimizely` command: reads the exports, writes the project's files, and reports."""

from pathlib import Path
from typing import Any

from ...definitions.document import read_document
from ...definitions.errors import UsageError, plural
from ...definitions.project import PROJECT_FILE, load_project, project_folder
from ...definitions.todo import TAG, todos_in
from ...state.folders import replace_durably
from ...tasks.checks.validation import load_checked
from ...tasks.validate.project import ProjectFindings
from ..commands import Common
from ..terminal import paint, plain, print_json, print_table, say
from .convert import Imported, convert
from .export import ExportedJob, read_export
from .job_files import is_edited
from .questions import Questions, with_questions

_WORDS = {
    "kept": "kept, with your edits",
    "conflict": "not updated, since you edited it",
    "left_out": "left out",
    "waiting": "kept, until its new questions are answered",
}


def import_optimizely(files: list[Path], common: Common) -> int:
    """Imports the exports into the project, which is made if there is none. Returns 3 if work is left."""
    exports = {file: _read(file) for file in files}
    folder = project_folder(common.project) or (common.project or Path()).resolve()
    path = folder / PROJECT_FILE
    if not path.exists():
        (folder / "jobs").mkdir(parents=True, exist_ok=True)
        path.touch()
    existing = {
        job_path: _text(job_path, "replace") for job_path in load_project(folder, common.env).job_paths.values()
    }
    questions = Questions(*read_document(path, PROJECT_FILE), path.read_bytes())
    jobs = convert(exports, questions, existing, folder / "jobs")
    if questions.new:
        _write(path, with_questions(_text(path), questions.new))
    for job in jobs:
        _save(job, existing.get(job.path))

    project = load_project(folder, common.env)
    checkup = ProjectFindings()
    for job in jobs:
        if job.outcome and not job.is_conflict and not job.waits_for:
            with checkup.catching():
                load_checked(project, job.path.stem)
    report = {
        "project": str(folder),
        "jobs": [_report_entry(job, folder) for job in jobs],
        "questions": [todo.problem(PROJECT_FILE) for todo in todos_in(path.read_bytes())],
        "problems": checkup.problems,
    }
    if common.json:
        print_json(report)
    else:
        _print_report(report)
    is_done = not any(job.losses or job.waits_for or job.is_conflict for job in jobs)
    return 0 if is_done and not checkup.problems else 3


def _read(file: Path) -> list[ExportedJob]:
    try:
        return read_export(file.read_bytes(), str(file))
    except OSError as error:
        raise UsageError(f"Cannot read {file}: {error.strerror}. Name a JSON file of job definitions.") from None


def _text(path: Path, errors: str = "strict") -> str:
    try:
        return path.read_text("utf-8-sig", errors)
    except UnicodeError:
        raise UsageError(f"Cannot add to {path.name}. Save it as UTF-8, and import again.") from None


def _write(path: Path, text: str) -> None:
    """Replaces a file's text. It keeps its line ends, its permissions, and any link to it."""
    path = path.resolve()
    path.parent.mkdir(parents=True, exist_ok=True)
    if not path.exists():
        path.touch()
    mode = path.stat().st_mode
    ending = "\r\n" if b"\r\n" in path.read_bytes() else "\n"
    replace_durably(path, text.replace("\n", ending).encode())
    path.chmod(mode)


def _beside(path: Path) -> Path:
    """Where the new version of an edited file goes. One that has been edited in its turn is passed over."""
    beside = path.with_name(f"{path.name}.imported")
    number = 1
    while beside.exists() and is_edited(_text(beside, "replace")):
        number += 1
        beside = path.with_name(f"{path.name}.imported{number}")
    return beside


def _save(job: Imported, old: str | None) -> None:
    if not job.outcome or job.outcome.text == old:
        return
    if job.is_conflict:
        _write(_beside(job.path), job.outcome.text)
    else:
        _write(job.path, job.outcome.text)


def _report_entry(job: Imported, folder: Path) -> dict[str, Any]:
    """A job as `--json` shows it."""
    entry = {
        "name": job.name,
        "file": None,
        "outcome": "left_out",
        "new_version": None,
        "waits_for": job.waits_for,
        "not_carried_over": [{"step": loss.step, "text": loss.text} for loss in job.losses],
    }
    if job.outcome:
        entry["file"] = job.path.relative_to(folder).as_posix()
        entry["outcome"] = job.outcome.word
    if job.is_conflict:
        entry["new_version"] = _beside(job.path).relative_to(folder).as_posix()
    return entry


def _print_report(report: dict[str, Any]) -> None:
    jobs = sorted(report["jobs"], key=lambda job: job["file"] or "")
    rows = ([plain(job["name"]), plain(job["file"]), _WORDS.get(job["outcome"], job["outcome"])] for job in jobs)
    print_table(["job", "file", "is"], rows)
    _print_losses([job for job in jobs if job["not_carried_over"]])
    conflicts = [job["new_version"] for job in jobs if job["new_version"]]
    _print_list("New versions of the files that you edited. Redo the edits, and move each over the old:", conflicts)
    _print_list("To mend by hand:", report["problems"])
    waiting = [job for job in jobs if job["waits_for"]]
    if waiting:
        names = list(dict.fromkeys(name for job in waiting for name in job["waits_for"]))
        say(paint(f"\nOpen questions for {plural(len(waiting), 'job')}: {plain(', '.join(names))}", "yellow"))
        say(f"Answer them in {Path(report['project']) / PROJECT_FILE}, remove each {TAG}, and run this command again.")
    elif not conflicts and not report["problems"]:
        say("\nNext: `syncline validate --connect`, then `syncline plan JOB`.")


def _print_losses(jobs: list[dict[str, Any]]) -> None:
    if not jobs:
        return
    count = sum(len(job["not_carried_over"]) for job in jobs)
    say(paint(f"\nNot carried over: {plural(count, 'thing')}", "yellow"))
    for job in jobs:
        say(plain(job["name"]))
        for loss in job["not_carried_over"]:
            if loss["step"]:
                say(plain(f"  {loss['step']}: {loss['text']}"))
            else:
                say(plain(f"  {loss['text']}"))


def _print_list(title: str, items: list[str]) -> None:
    if items:
        say(paint(f"\n{title}", "yellow"))
    for item in items:
        say(f"  {plain(item)}")

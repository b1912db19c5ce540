"""What the tests of `mode: once` and `mode: append` share: crashes, backups, and following a message's advice."""

import re
import shlex
import shutil
from contextlib import contextmanager

import pytest

from syncline.cli.main import invoke


class Killed(BaseException):
    """Passes through every handler, as the end of the process would."""


@contextmanager
def killed_at(owner, name, after=False):
    """The block dies at the first call of this method, before or after that does its work."""
    original = getattr(owner, name)

    def die(*arguments, **options):
        if after:
            original(*arguments, **options)
        raise Killed

    with pytest.MonkeyPatch.context() as patch, pytest.raises(Killed):
        patch.setattr(owner, name, die)
        yield


def resolve(workspace, words):
    """The real command, in this process. Returns its exit code."""
    return invoke(["resolve", *shlex.split(words), "--project", str(workspace.folder)])


def follow(workspace, result, option, more=""):
    """Runs the command with this option that the run's error names."""
    assert result.status == "failed", result
    (words,) = {words for words in re.findall(r"`syncline resolve ([^`]*)`", result.error) if option in words}
    assert resolve(workspace, f"{words} {more}") == 0


def state_of(workspace):
    return workspace.folder / ".syncline/environments/default"


def lose(workspace, part):
    """`part` is "ledger" or "targets"."""
    for path in state_of(workspace).glob(f"{part}*"):
        if path.is_dir():
            shutil.rmtree(path)
        else:
            path.unlink()


def back_up(workspace):
    shutil.copytree(state_of(workspace), workspace.folder / "backup")


def restore(workspace, part):
    lose(workspace, part)
    for path in (workspace.folder / "backup").glob(f"{part}*"):
        copy = shutil.copytree if path.is_dir() else shutil.copy
        copy(path, state_of(workspace) / path.name)


def remove_job(workspace, name="job"):
    (workspace.folder / "jobs" / f"{name}.yaml").unlink()


def rename_connection(workspace, old, new):
    workspace.connect(new, workspace.config["connections"].pop(old))
    for path in workspace.folder.glob("jobs/*.yaml"):
        path.write_text(path.read_text().replace(f"connection: {old}", f"connection: {new}"))

"""What the random histories of one job share: renames, lost state, and commands that may crash."""

import random
import shutil
from contextlib import suppress
from errno import ENOSPC

from .faults import Crash, failing_write


class History:
    """A subclass gives `job_text`, and has a method for each thing that may happen."""

    def __init__(self, workspace, seed, tally):
        self.workspace = workspace
        self.random = random.Random(seed)
        self.tally = tally
        self.names = {"job": "job", "step": "step", "source": "inbox", "target": "shop"}
        self.story = []

    def job_text(self):
        raise NotImplementedError

    def live(self, length, weights):
        """Lets things happen. `weights` gives the odds of each method."""
        self.tally["histories"] += 1
        self.write_job()
        for event in self.random.choices(list(weights), list(weights.values()), k=length):
            self.story.append(event.__name__)
            event()

    def write_job(self):
        self.workspace.job(self.job_text(), self.names["job"])

    def rename(self):
        what = self.random.choice(list(self.names))
        old = self.names[what]
        new = f"{what}{len(self.story)}"
        self.story.append(f"{old} is now {new}")
        self.names[what] = new
        if what == "job":
            (self.workspace.folder / f"jobs/{old}.yaml").unlink()
        elif what != "step":
            self.workspace.connect(new, self.workspace.config["connections"].pop(old))
        self.write_job()
        self.tally["renames"] += 1

    def lose(self, pattern):
        """Removes what matches in the state's folder."""
        for path in list((self.workspace.folder / ".syncline").glob(pattern)):
            if path.is_dir():
                shutil.rmtree(path)
            else:
                path.unlink(missing_ok=True)
        self.tally["states lost or damaged"] += 1

    def command(self, may_fail=True, **options):
        """Runs the job. Returns its result, or None if a write failed."""
        number = self.random.randrange(16) if may_fail and self.random.random() < 0.3 else None
        error = self.random.choice([Crash, Crash, OSError(ENOSPC, "No space left on device")])
        result = None
        with failing_write(number, error) as failed, suppress(Crash, OSError):
            result = self.workspace.run(self.names["job"], **options)
        if failed:
            self.story.append(f"write {number} failed with {error!r}")
            self.tally["crashes" if error is Crash else "failed writes"] += 1
            return None
        self.story.append([str(result.counts), result.error, *(note.text for s in result.steps for note in s.notes)])
        return result

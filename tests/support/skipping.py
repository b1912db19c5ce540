"""Shows how many records a run has skipped by their fingerprints."""

from syncline.tasks.step.plan.baselines import Baselines


def count_skipped(monkeypatch):
    """Returns a list that gains that number for each run that may skip."""
    counts = []
    read_unskipped = Baselines.read_unskipped

    def counting(baselines, source, skipped):
        counts.append(int(skipped.sum()))
        read_unskipped(baselines, source, skipped)

    monkeypatch.setattr(Baselines, "read_unskipped", counting)
    return counts

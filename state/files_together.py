"""Which files a step has read in one run, and so perhaps added up."""

from collections.abc import Iterable

from .ledger import Ledger

_COMPANIONS = """
    SELECT name, checksum FROM files WHERE job = ? AND step = ? AND outcome = 'delivered' AND run IN (
        SELECT run FROM files WHERE job = ? AND step = ? AND outcome = 'delivered' AND name = ?)
    ORDER BY number
"""


def read_along_with(ledger: Ledger, job: str, step: str, names: Iterable[str]) -> dict[str, str]:
    """By name, the latest checksum of each file that was delivered in one run with a file of one of these names."""
    checksums = {}
    for name in names:
        for other, checksum in ledger.query(_COMPANIONS, job, step, job, step, name):
            checksums[other] = checksum
    return checksums

"""Marks that run a test under both values of `compare`."""

import pytest

both_compares = pytest.mark.parametrize("compare", ["target", "snapshot"])

# Every database and both values, in half the runs that all pairs would take.
shops_and_compares = pytest.mark.parametrize(
    ("shop", "compare"),
    [("sqlite", "target"), ("postgres", "snapshot"), ("mariadb", "snapshot"), ("general", "target")],
    indirect=["shop"],
)

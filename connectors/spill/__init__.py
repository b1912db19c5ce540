"""Rows that go to a temporary file where they do not fit in a step's `memory`."""

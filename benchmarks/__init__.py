"""Syncline timed against the tools that a user could pick instead. Run `python -m benchmarks --help`."""

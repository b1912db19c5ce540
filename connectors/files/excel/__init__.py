"""Reads workbooks. `reader.py` is the place to start."""

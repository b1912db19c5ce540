"""Reads XML. `reader.py` is the place to start."""

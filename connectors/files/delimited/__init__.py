"""Reads CSV and other delimited text. `reader.py` is the place to start."""

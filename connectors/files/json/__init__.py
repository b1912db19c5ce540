"""Reads JSON and JSON Lines. `reader.py` is the place to start."""

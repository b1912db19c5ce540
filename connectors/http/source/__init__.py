"""Reads a web service page by page. `reader.py` is the place to start."""

"""Files as a target, with a writer for each format. `target.py` is the place to start."""

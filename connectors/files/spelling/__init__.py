"""Works out how a file's numbers and dates are spelled. `columns.py` is the place to start."""

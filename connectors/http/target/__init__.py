"""Sends records to a web service, and reads its answer for each. `json_caller.py` is the place to start."""

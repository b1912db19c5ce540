"""Typing, mapping, comparing and guarding rows in Arrow. No I/O."""

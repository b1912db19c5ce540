"""Reads fixed-width text."""

"""The job language: models, loading with line numbers, and errors."""

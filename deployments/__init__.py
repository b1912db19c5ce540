"""Long-running processes: the project's own Prefect server."""

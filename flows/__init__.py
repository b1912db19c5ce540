"""Jobs as Prefect flows."""

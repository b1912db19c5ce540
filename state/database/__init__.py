"""The database under the ledger, through SQLAlchemy Core: SQLite on this machine, or PostgreSQL for a shared state."""

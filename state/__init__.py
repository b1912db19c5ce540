"""What Syncline remembers between runs: snapshots, the ledger and locks."""

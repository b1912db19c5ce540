"""SAP's remote-enabled functions, as sources."""

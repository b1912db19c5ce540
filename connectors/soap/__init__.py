"""SOAP services, as sources and targets."""

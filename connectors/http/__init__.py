"""Web services: the client that every kind of service shares, and sources and targets for plain HTTP and OData."""

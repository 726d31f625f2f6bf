"""The supervisor: it decides, and is never on the path of a query."""

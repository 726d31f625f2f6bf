"""A PostgreSQL connection pooler that can be run as a service, embedded, or used as a pytest fixture."""

__version__ = "0.1.0"

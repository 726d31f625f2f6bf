"""Readings of a running pooler: counters, advice, the log, and the hooks for tests."""

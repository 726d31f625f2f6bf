"""`pgherd exec`: any command, run with a fresh database behind a pooler."""

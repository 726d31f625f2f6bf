"""Testing applications behind a real pooler: the pytest plugin and what it is made of."""

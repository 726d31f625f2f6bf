import pytest


@pytest.fixture
def crowded(herd):
    """Fewer servers than any test here has clients, shuffled; and nobody may be pinned."""
    herd.configure(pool={"mode": "transaction", "size": 3, "shuffle": True})
    yield herd
    assert herd.stats().pins == 0

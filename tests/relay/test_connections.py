"""The lifetime of a server connection."""

from tests.support.native import load_library

HOUR = 3600 * 10**9


def test_connections_opened_together_expire_over_the_last_tenth_of_their_lifetime(tmp_path):
    sources = ["tests/relay/lifetime_harness.c", "libworker/base/random.c", "libworker/base/log.c"]
    _, lib = load_library(tmp_path, "uint64_t expiry_at(uint64_t, uint64_t);", *sources)
    lives = [(lib.expiry_at(5 * HOUR, HOUR) - 5 * HOUR) / HOUR for _ in range(1000)]
    assert 0.9 <= min(lives) < 0.91 and 0.99 < max(lives) <= 1
    assert lib.expiry_at(5 * HOUR, 0) == 0

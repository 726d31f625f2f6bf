"""How long to wait before a process that has died is replaced."""

import math

YOUNG_SECONDS = 0.5
FREE_FAILURES = 3
FIRST_DELAY_SECONDS = 0.05
LONGEST_DELAY_SECONDS = 2.0
FORGET_SECONDS = 10.0


class Backoff:
    """No wait, until replacements keep dying young. Instants are monotonic seconds."""

    def __init__(self) -> None:
        self.failures = 0  # generations in a row that died young
        self._failed_at = -math.inf

    def note_death(self, started_at: float, now: float, *, had_started: bool = True) -> None:
        died_young = not had_started or now - started_at < YOUNG_SECONDS
        if not died_young or started_at - self._failed_at > FORGET_SECONDS:
            self.failures = 0
        # A hundred that were started together and die together are one failure, not a hundred.
        if died_young and started_at >= self._failed_at:
            self.failures += 1
            self._failed_at = now

    def delay(self, now: float) -> float:
        if self.failures <= FREE_FAILURES:
            return 0
        doublings = min(self.failures - FREE_FAILURES - 1, 16)
        wait = min(FIRST_DELAY_SECONDS * 2.0**doublings, LONGEST_DELAY_SECONDS)
        return max(0, self._failed_at + wait - now)

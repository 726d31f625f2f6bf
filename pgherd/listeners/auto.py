"""Whether one-client workers accept with fewer wake-ups by `exclusive` or by `lifo`. No I/O and no clock.

`exclusive` passes connections round all spare workers, and one without a server connection must be handed
one through the keeper. `lifo` keeps to a few workers, but wakes one more to hand its token on.
"""

from dataclasses import dataclass

SAMPLE_CONNECTIONS = 200
SAMPLE_SECONDS = 5.0  # if there are fewer connections in this long, their cost does not matter
WAKEUPS_PER_HANDOVER = 2  # the keeper's, and that of the worker which gives the connection up
CHEAP = 0.5  # wasted wake-ups a connection, of which the other strategy could save little
CLEARLY_LESS = 0.8
TRUSTED_SECONDS = 60.0


@dataclass(frozen=True)
class Reading:
    """The counters are running totals."""

    time: float
    accepted: int
    empty_wakeups: int
    handovers: int
    workers: int
    servers: int


@dataclass(frozen=True)
class _Sample:
    cost: float
    rate: float
    reading: Reading

    def holds_for(self, other: "_Sample") -> bool:
        ratios = (self.rate / other.rate, self.reading.workers / other.reading.workers)
        is_recent = other.reading.time - self.reading.time < TRUSTED_SECONDS
        return is_recent and all(0.5 < ratio < 2 for ratio in ratios)


class AutoChoice:
    def __init__(self) -> None:
        self.strategy: str | None = None  # until there has been enough load to measure
        self._since: Reading | None = None
        self._samples: dict[str, _Sample] = {}

    def look(self, in_use: str, reading: Reading) -> None:
        since = self._since = self._since or reading
        accepted, seconds = reading.accepted - since.accepted, reading.time - since.time
        if accepted < SAMPLE_CONNECTIONS or not reading.workers:
            self._since = reading if seconds > SAMPLE_SECONDS else since
            return
        handovers = reading.handovers - since.handovers
        wasted = reading.empty_wakeups - since.empty_wakeups + WAKEUPS_PER_HANDOVER * handovers
        self._since = reading
        self._samples[in_use] = sample = _Sample(wasted / accepted, accepted / seconds, reading)
        other = "lifo" if in_use == "exclusive" else "exclusive"
        self.strategy = other if self._may_be_cheaper(other, sample) else in_use

    def _may_be_cheaper(self, other: str, present: _Sample) -> bool:
        if present.cost <= CHEAP:
            return False
        known = self._samples.get(other)
        if known is not None and known.holds_for(present):
            return known.cost < CLEARLY_LESS * present.cost
        # `exclusive` is worth a try only if most workers could keep a server connection.
        return other == "lifo" or present.reading.workers <= 2 * present.reading.servers

"""The primary's position in its WAL over time, by which a standby's position becomes a time. No I/O."""

import bisect
from dataclasses import dataclass

MAX_SAMPLES = 4096
PAGE_HEADER_BYTES = 24
SEGMENT_HEADER_BYTES = 40


@dataclass
class _Sample:
    position: int
    first_ns: int  # a standby that is short of `position` has lacked something since then
    last_ns: int  # one that has reached it has all that was committed by then


def end_of_last_record(insert_position: int, page_bytes: int, segment_bytes: int) -> int:
    """The next record may be due just past a header, where an idle standby's replay never arrives."""
    if insert_position % segment_bytes == SEGMENT_HEADER_BYTES:
        return insert_position - SEGMENT_HEADER_BYTES
    if insert_position % page_bytes == PAGE_HEADER_BYTES:
        return insert_position - PAGE_HEADER_BYTES
    return insert_position


class WalSamples:
    """Of one primary, from one start of it. Dropping any sample only makes a standby look further behind."""

    def __init__(self, timeline: int) -> None:
        self.timeline = timeline
        self._samples: list[_Sample] = []
        self._snapshot = ""

    def add(self, asked_ns: int, snapshot: str, position: int) -> None:
        """While the snapshot stays the same nothing commits, so WAL that is added does not matter."""
        last = self._samples[-1] if self._samples else None
        if last is not None and (snapshot == self._snapshot or position <= last.position):
            last.last_ns = asked_ns
        else:
            self._samples.append(_Sample(position, asked_ns, asked_ns))
        self._snapshot = snapshot
        if len(self._samples) > MAX_SAMPLES:
            del self._samples[1 : MAX_SAMPLES // 2 : 2]

    def judge(self, replayed: int, now_ns: int) -> tuple[int, int]:
        """The time up to which a standby has every commit, or 0; and for how long it has lacked one."""
        reached = bisect.bisect_right(self._samples, replayed, key=lambda sample: sample.position)
        fresh_ns = self._samples[reached - 1].last_ns if reached else 0
        return fresh_ns, now_ns - self._samples[reached].first_ns if reached < len(self._samples) else 0

"""How busy the workers are, from the kernel's scheduler."""

import contextlib
import math
import os
from collections.abc import Iterable
from pathlib import Path

SMOOTHING_SECONDS = 0.5


def _busy_seconds(pid: int) -> float | None:
    """Running or waiting for a CPU: a worker that is kept from running has no time to spare either."""
    with contextlib.suppress(OSError):
        running_ns, waiting_ns, _ = Path(f"/proc/{pid}/schedstat").read_text().split()
        return (int(running_ns) + int(waiting_ns)) / 1e9
    with contextlib.suppress(OSError):  # a kernel without CONFIG_SCHED_INFO
        user_ticks, system_ticks = Path(f"/proc/{pid}/stat").read_bytes().rpartition(b")")[2].split()[11:13]
        return (int(user_ticks) + int(system_ticks)) / os.sysconf("SC_CLK_TCK")
    return None


class Utilisation:
    def __init__(self) -> None:
        self.busy_workers = 0.0
        self._readings: dict[int, float] = {}
        self._read_at = 0.0

    def sample(self, pids: Iterable[int], now: float) -> None:
        readings = {pid: seconds for pid in pids if pid and (seconds := _busy_seconds(pid)) is not None}
        busy_seconds = sum(seconds - self._readings.get(pid, seconds) for pid, seconds in readings.items())
        elapsed = now - self._read_at
        weight = 1 - math.exp(-elapsed / SMOOTHING_SECONDS)
        self.busy_workers += weight * (busy_seconds / elapsed - self.busy_workers)
        self._readings, self._read_at = readings, now

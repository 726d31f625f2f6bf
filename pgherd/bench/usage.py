"""What a tree of processes has used, from /proc."""

import contextlib
from pathlib import Path
from typing import NamedTuple


class Usage(NamedTuple):
    cpu_seconds: float
    switches: int  # times that a process was put on a CPU


def family(pid: int) -> list[int]:
    """A process and its descendants."""
    children: dict[int, list[int]] = {}
    for path in Path("/proc").glob("[0-9]*/stat"):
        with contextlib.suppress(OSError):
            parent = int(path.read_bytes().rpartition(b")")[2].split()[1])
            children.setdefault(parent, []).append(int(path.parent.name))
    found = [pid]
    for member in found:
        found += children.get(member, [])
    return found


class Meter:
    """Counts from its making. Processes that start later are included; those that exit are not."""

    def __init__(self, pid: int) -> None:
        self._pid = pid
        self._before = self._read()

    def _read(self) -> dict[Path, tuple[int, int]]:
        readings = {}
        for member in family(self._pid):
            with contextlib.suppress(OSError):
                for path in Path(f"/proc/{member}/task").glob("*/schedstat"):
                    running_ns, _, switches = map(int, path.read_text().split())
                    readings[path] = (running_ns, switches)
        return readings

    def usage(self) -> Usage:
        running_ns = switches = 0
        for path, now in self._read().items():
            before = self._before.get(path, (0, 0))
            running_ns += now[0] - before[0]
            switches += now[1] - before[1]
        return Usage(running_ns / 1e9, switches)

    def per(self, count: int) -> dict[str, float]:
        usage = self.usage()
        return {"cpu_us": usage.cpu_seconds * 1e6 / max(count, 1), "switches": usage.switches / max(count, 1)}


def proportional_kb(pid: int) -> int:
    """One process's memory, with shared pages divided among their users (PSS)."""
    with contextlib.suppress(OSError):
        for line in Path(f"/proc/{pid}/smaps_rollup").read_text().splitlines():
            if line.startswith("Pss:"):
                return int(line.split()[1])
    return 0

"""Memory, mappings and descriptors, measured while the pooler has no client and no server connection."""

import contextlib
import os
import re
import sys
from pathlib import Path

from tests.soak.pooler import FORK_SERVER, KEEPER, NOTIFIER, SUPERVISOR, WORKER

SETTLING_SECONDS = 20
WITH_MAILBOXES = {SUPERVISOR, KEEPER, NOTIFIER}  # one for each worker
# Beyond what a fresh process has. The supervisor opens connections for look-ups and the API as it needs them.
# The notifier keeps its own, and recent notifications, for ten seconds after a listener has changed workers.
SPARE_DESCRIPTORS = {SUPERVISOR: 10, NOTIFIER: 4}
HEAP_MAX_BYTES = {WORKER: 2**20, KEEPER: 512 * 2**10, NOTIFIER: 2 * 2**20}
GROWTH_MAX_BYTES = {SUPERVISOR: 64 * 2**20, FORK_SERVER: 2**20}
_LISTENING = "0A"
_UNIX_LISTENING = "00010000"


class Footprint:
    def __init__(self, journal, pooler):
        """Call before the first client: what the processes have now is the measure for their successors."""
        self._journal, self._pooler = journal, pooler
        self._fresh = {}
        journal.wait_while(self._take_fresh)
        self._fresh[NOTIFIER] = self._fresh[KEEPER]  # it starts only for the first listener
        self.peaks = {}

    def _take_fresh(self):
        """Until two readings agree, since a process that is starting has yet to open its descriptors."""
        before, self._fresh = self._fresh, {role: sizes for _, role, sizes in self._measure()}
        is_steady = all(
            role in before and before[role]["descriptors"] == self._fresh[role]["descriptors"]
            for role in (SUPERVISOR, FORK_SERVER, KEEPER, WORKER)
        )
        return not is_steady and f"the fresh processes have not settled: {self._fresh}"

    def check(self):
        self._journal.wait_while(self._complaint, "leak", SETTLING_SECONDS)
        for _, role, sizes in self._measure():
            self.peaks[role] = {
                name: max(size, self.peaks.get(role, sizes)[name]) for name, size in sizes.items()
            }
        for gauge in self._pooler.gauges.iterdir():
            if not Path("/proc", gauge.name).exists():
                gauge.unlink()

    def heaps(self):
        """The bytes that each worker and the keeper have allocated and not freed."""
        return {pid: sizes["bytes"] for pid, role, sizes in self._measure() if role in (WORKER, KEEPER)}

    def _complaint(self):
        measured = self._measure()
        roles = [role for _, role, _ in measured]
        most = dict.fromkeys([SUPERVISOR, FORK_SERVER, KEEPER, NOTIFIER], 1)
        most[WORKER] = self._pooler.settings["workers.max"]
        if any(roles.count(role) > most.get(role, 0) for role in roles):
            return f"there are processes to spare: {self._pooler.processes()}"
        for pid, role, sizes in measured:
            fresh = self._fresh[role]
            limits = {
                "descriptors": fresh["descriptors"] + SPARE_DESCRIPTORS.get(role, 0),
                "mappings": fresh["mappings"],
                "bytes": HEAP_MAX_BYTES.get(role) or fresh["bytes"] + GROWTH_MAX_BYTES[role],
            }
            for name, limit in limits.items():
                if sizes[name] > limit:
                    return f"idle {role} {pid} has {sizes[name]} {name}, not {limit}: {_descriptors(pid)}"
        return None

    def _measure(self):
        processes = self._pooler.processes()
        workers, notifiers = map(list(processes.values()).count, [WORKER, NOTIFIER])
        listeners = _listeners() | _referral_pair(processes)
        measured = []
        for pid, role in processes.items():
            with contextlib.suppress(FileNotFoundError, ProcessLookupError):
                others = [target for target in _descriptors(pid) if target not in listeners]
                maps = Path(f"/proc/{pid}/maps").read_text().splitlines()
                for_others = len(_watched(pid) & processes.keys()) + workers * (role in WITH_MAILBOXES)
                for_others += notifiers * (role in (SUPERVISOR, WORKER))
                has_ring = "anon_inode:[io_uring]" in others  # opened when it is first of use
                sizes = {
                    "descriptors": len(others) - for_others - has_ring,
                    "mappings": len({line.split()[4] for line in maps if "/memfd:" in line}),
                    "bytes": self._heap(pid) if role in HEAP_MAX_BYTES else _resident(pid),
                }
                measured.append((pid, role, sizes))
        return measured

    def _heap(self, pid):
        """A process that was forked with no descriptor to spare has no gauge."""
        gauge = self._pooler.gauges / str(pid)
        return int.from_bytes(gauge.read_bytes(), sys.byteorder, signed=True) if gauge.exists() else 0


def _resident(pid):
    resident, shared = map(int, Path(f"/proc/{pid}/statm").read_text().split()[1:3])
    return (resident - shared) * os.sysconf("SC_PAGESIZE")


def _descriptors(pid):
    targets = []
    for link in Path(f"/proc/{pid}/fd").glob("*"):
        with contextlib.suppress(FileNotFoundError):
            targets.append(os.readlink(link))
    return targets


def _watched(pid):
    """The processes for which it has a pidfd."""
    text = "".join(path.read_text() for path in Path(f"/proc/{pid}/fdinfo").iterdir())
    return set(map(int, re.findall(r"^Pid:\s+(\d+)", text, re.MULTILINE)))


def _referral_pair(processes):
    """It comes with reuseport. No other unix sockets are both the supervisor's and the keeper's."""
    held = {role: set(_descriptors(pid)) for pid, role in processes.items() if role in WITH_MAILBOXES}
    unix = {f"socket:[{line.split()[6]}]" for line in Path("/proc/net/unix").read_text().splitlines()}
    return held.get(SUPERVISOR, set()) & held.get(KEEPER, set()) & unix


def _listeners():
    """How many of them a process has depends on the settings."""
    tcp, unix = (map(str.split, Path("/proc/net", name).read_text().splitlines()) for name in ("tcp", "unix"))
    inodes = [row[9] for row in tcp if row[3] == _LISTENING] + [
        row[6] for row in unix if row[3] == _UNIX_LISTENING
    ]
    return {f"socket:[{inode}]" for inode in inodes}

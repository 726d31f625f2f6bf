"""What must hold throughout a soak, and at its end."""

import contextlib
import os
import time
from collections import Counter
from pathlib import Path

import asyncpg

from tests.soak.site import POOL_SIZE

HANG_SECONDS = 60  # a teller's longest step is a handful of waits, each within the pooler's limits
DESCRIPTORS_MAX = 150
STARTING_SAMPLES = 50  # a process that is still loading has no size to compare with
GROWTH_MAX_BYTES = 100 * 2**20  # the sanitizer's quarantine and shadow memory count too


def watch(site, tellers):
    first_sizes, samples = {}, Counter()
    while not site.over.wait(0.1):
        # The server may be down, or just replaced.
        with contextlib.suppress(OSError, asyncpg.PostgresError, asyncpg.InterfaceError):
            if (count := site.server_connections()) > POOL_SIZE:
                site.violate(f"PostgreSQL has {count} connections of a pool of {POOL_SIZE}")
        for teller in tellers:
            if time.monotonic() - teller.progressed_at > HANG_SECONDS:
                site.violate(f"{teller.name} hangs in {teller.doing}")
        for pid in [site.pooler.process.pid, *site.processes()]:
            samples[pid] += 1
            with contextlib.suppress(OSError):
                if samples[pid] > STARTING_SAMPLES:
                    _check_footprint(site, pid, first_sizes)


def _check_footprint(site, pid, first_sizes):
    size = int(Path(f"/proc/{pid}/statm").read_text().split()[1]) * os.sysconf("SC_PAGESIZE")
    if pid == site.pooler.process.pid:  # it starts anew at each upgrade, under the same id
        first_sizes[pid] = max(first_sizes.get(pid, 0), min(size, 2 * GROWTH_MAX_BYTES))
    if size - first_sizes.setdefault(pid, size) > GROWTH_MAX_BYTES:
        site.violate(f"process {pid} has grown from {first_sizes[pid]} to {size} bytes")
    if (count := len(os.listdir(f"/proc/{pid}/fd"))) > DESCRIPTORS_MAX:
        site.violate(f"process {pid} has {count} descriptors")


def audit_books(site, tellers):
    if (total := site.primary.sql("SELECT sum(balance) FROM accounts")[0][0]) != 0:
        site.violate(f"the balances add up to {total}")
    applied = Counter(site.primary.sql("SELECT client, serial FROM transfers"))
    if twice := [transfer for transfer, count in applied.items() if count > 1]:
        site.violate(f"applied twice: {twice[:10]}")
    acknowledged = {(teller.name, serial) for teller in tellers for serial in teller.acknowledged}
    if missing := acknowledged - applied.keys():
        site.violate(f"acknowledged but missing: {sorted(missing)[:10]}")
    if not acknowledged:
        site.violate("no transfer was acknowledged")

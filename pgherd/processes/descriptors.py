"""The limit on descriptors: room for those of the supervisor, and how many clients fit in a worker."""

from __future__ import annotations

import resource

from pgherd._native import lib
from pgherd.component import Change, Component
from pgherd.config import Settings
from pgherd.errors import SettingsError

PER_WORKER = 2  # a mailbox and a pidfd
PER_WORKER_AT_PEAK = 8  # with a retiring predecessor, and the mailboxes for a new keeper on their way
BESIDES_WORKERS = 128
HIGHEST_LIMIT = 2**20


def raise_descriptor_limit() -> None:
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (max(soft, min(hard, HIGHEST_LIMIT)), hard))


def clients_that_fit() -> int:
    """A client that is sent to a worker without a free descriptor is lost, so leave ample room."""
    descriptors = resource.getrlimit(resource.RLIMIT_NOFILE)[1]
    most: int = min(descriptors, lib.HERD_SLOT_CLIENTS)
    return most * 2 // 3


class DescriptorLimit(Component):
    """Raises the limit only when it is needed: a host program may rely on `select()`."""

    async def prepare(self, old: Settings | None, new: Settings, change: Change) -> None:
        soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
        needed = BESIDES_WORKERS + PER_WORKER * new.workers.max
        if needed > hard:
            message = f"needs {needed} descriptors, but the hard limit is {hard}: raise ulimit -Hn"
            raise SettingsError.at("workers.max", message)
        if BESIDES_WORKERS + PER_WORKER_AT_PEAK * new.workers.max > soft // 2:
            raise_descriptor_limit()

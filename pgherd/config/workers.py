"""The `workers` section."""

import os
from typing import Annotated, Self

from pydantic import Field, model_validator

from pgherd.config.base import Count, Duration, Section, setting
from pgherd.errors import SettingsError

MAX_WORKERS = 2048  # half of the scoreboard's slots, so that each can have a successor while it retires

WorkerCount = Annotated[int, Field(ge=1, le=MAX_WORKERS)]


def _usable_cpus() -> int:
    return min(len(os.sched_getaffinity(0)), 8)


class WorkersSettings(Section):
    """The processes that serve clients."""

    max: WorkerCount = setting(
        _usable_cpus, "The most workers. By default the CPUs that pgherd may use, at most 8."
    )
    min: WorkerCount = setting(1, "The fewest workers, under a dynamic spare strategy.")
    clients_per_worker: Count = setting(0, "The most clients of one worker; 1 gives each its own process.")
    idle_timeout: Duration = setting(0, "Retire a used worker after this long without a client.")
    retire_after_clients: Count = setting(0, "Replace a worker after it has accepted this many clients.")
    drain_delay: Duration = setting(
        "5s", "After SIGTERM, how long `/readyz` fails while clients are still served, before the drain."
    )
    drain_timeout: Duration = setting("30s", "How long a drain waits for open transactions.")
    unresponsive_timeout: Duration = setting(
        "5s", "Kill and replace a worker or keeper that has owed an answer for this long."
    )

    io_uring: bool = setting(
        True, "Do many small reads or writes in one system call, where the kernel allows io_uring."
    )

    @model_validator(mode="after")
    def _check_range(self) -> Self:
        if self.min > self.max:
            raise SettingsError.at("min", f"must be at most workers.max, which is {self.max}")
        return self

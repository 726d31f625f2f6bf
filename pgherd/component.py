"""The interface through which a part of the supervisor plugs into it."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

from pgherd.config import Settings

if TYPE_CHECKING:
    from pgherd.ipc.process import Process
    from pgherd.ipc.snapshot import Snapshot
    from pgherd.supervisor.wiring import Supervisor

Action = Callable[[], object]


class Change:
    """A change of settings in the making. Its actions must not fail: what can fail belongs in `prepare`."""

    def __init__(self, *, is_reload: bool = True, is_remote: bool = False) -> None:
        self.is_remote = is_remote  # it has come over REST
        self.warnings: list[str] = []  # for whoever asked for it, and the log
        self.is_reload = is_reload  # or the start: files are to be read even if their names are unchanged
        self.commits: list[Action] = []
        self.rollbacks: list[Action] = []
        self.follow_ups: list[Action] = []

    def on_commit(self, action: Action) -> None:
        """Runs once `supervisor.settings` are the new ones, before the snapshot is built."""
        self.commits.append(action)

    def on_rollback(self, action: Action) -> None:
        """Runs if any component's `prepare` fails, and after a dry run."""
        self.rollbacks.append(action)

    def on_applied(self, action: Action) -> None:
        """Runs when every process has the new snapshot, or has had its time."""
        self.follow_ups.append(action)


@dataclass
class Handover:
    """What a supervisor leaves, across exec, to the one that replaces it."""

    state: dict[str, Any] = field(default_factory=dict)  # fit for JSON; each component takes a key
    descriptors: list[int] = field(default_factory=list)

    def keep(self, descriptor: int) -> int:
        """Have a descriptor survive the exec, under the same number, which is returned."""
        self.descriptors.append(descriptor)
        return descriptor


class Component:
    """Every hook is optional, and runs on the supervisor's event loop.

    A start is: `prepare(None, settings)` of all, the commit, `start` of all, the first snapshot, the keeper,
    `launch` of all, and `ready` of all once the first workers run. `stop` goes in reverse order, and comes
    even if the start failed half way. After an upgrade, `supervisor.inherited` holds the `Handover`.
    """

    def __init__(self, supervisor: Supervisor) -> None:
        self.supervisor = supervisor

    async def prepare(self, old: Settings | None, new: Settings, change: Change) -> None:
        """Do what can fail (binding, loading) without changing what runs. Raise a PgherdError to refuse.

        A reload comes here even if no setting differs, so that files which settings name are read again.
        """

    async def start(self) -> None:
        """Begin background work, with `supervisor.run_task`. The board exists, but no process does."""

    def launch(self) -> None:
        """Workers can be spawned from now on."""

    def ready(self) -> None:
        """Clients are being served."""

    def contribute(self, snapshot: Snapshot) -> None:
        """Fill in this component's part of a snapshot. Call `supervisor.publish()` when that part changes."""

    def process_started(self, process: Process) -> None:
        """A worker or keeper has been sent its first orders; those sent here follow them.

        Its fork may be still to come, and `pid` 0. Each start is followed by one `process_ended`.
        """

    def process_ended(self, process: Process) -> None:
        """It has exited and its slot has been cleared. A lost worker has its successor by now."""

    def begin_drain(self) -> None:
        """Take no new clients. Comes once, before the workers are told to go, on a quick stop too."""

    async def stop(self) -> None:
        """Release everything. The processes are gone, and the tasks of `run_task` have been cancelled."""

    @property
    def is_busy(self) -> bool:
        """Whether it has work in flight that an exec would lose. An upgrade waits for that to end."""
        return False

    def export_state(self, handover: Handover) -> None:
        """Add what the next supervisor needs. Change nothing: the exec may fail."""

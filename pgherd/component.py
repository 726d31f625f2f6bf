"""How a feature plugs into the supervisor: the hooks that it may have, and the few types that they take."""

import asyncio
import functools
import logging
from collections.abc import Callable, Coroutine, Mapping
from dataclasses import dataclass, field
from typing import Any, Literal

from pgherd.config import Settings
from pgherd.errors import NotRunningError
from pgherd.ipc.process import Process
from pgherd.ipc.records import Record
from pgherd.ipc.snapshot import Snapshot

log = logging.getLogger(__name__)

Action = Callable[[], object]
Handler = Callable[[Process, Record], object]
CurrentSettings = Callable[[], Settings]
RunTask = Callable[[Coroutine[Any, Any, Any]], asyncio.Task[Any]]
# Has a new snapshot sent soon. Awaiting the result is optional, and gives the processes that lag.
Publish = Callable[[], asyncio.Future[list[Process]]]


@dataclass
class Phase:
    """How far the supervisor is between its start and its end."""

    name: Literal["new", "starting", "running", "draining", "stopped"] = "new"
    is_leaving: bool = False  # a drain is about to begin, and load balancers are being told

    @property
    def is_draining(self) -> bool:
        return self.name in ("draining", "stopped")

    def require_running(self) -> None:
        if self.name != "running":
            raise NotRunningError("pgherd is shutting down" if self.is_draining else "pgherd has not started")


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
        """Runs once the new settings are the current ones, before the snapshot is built."""
        self.commits.append(action)

    def on_rollback(self, action: Action) -> None:
        """Runs if any component's `prepare` fails, and after a dry run."""
        self.rollbacks.append(action)

    def on_applied(self, action: Action) -> None:
        """Runs when every process has the new snapshot, or has had its time."""
        self.follow_ups.append(action)


@dataclass
class UpgradeState:
    """What a supervisor leaves, across exec, to the one that replaces it."""

    parts: dict[str, Any] = field(default_factory=dict)  # fit for JSON; each component takes a key
    descriptors: list[int] = field(default_factory=list)

    def keep(self, descriptor: int) -> int:
        """Have a descriptor survive the exec, under the same number, which is returned."""
        self.descriptors.append(descriptor)
        return descriptor


class Component:
    """Every hook is optional, and runs on the supervisor's event loop.

    A start is: `import_state` after an upgrade, `prepare(None, settings)`, the commit, `start`, the first
    snapshot, the keeper, `launch`, and `ready` once the first workers run. `stop` goes in reverse order, and
    comes even if the start failed half way.
    """

    @functools.cached_property
    def tasks(self) -> set[asyncio.Task[Any]]:
        return set()

    def run_task(self, work: Coroutine[Any, Any, Any]) -> asyncio.Task[Any]:
        """Run in the background. A failure is logged, and the task is cancelled when the pooler stops."""
        task = asyncio.create_task(work, name=getattr(work, "__qualname__", None))
        self.tasks.add(task)
        task.add_done_callback(self._on_task_done)
        return task

    def _on_task_done(self, task: asyncio.Task[Any]) -> None:
        self.tasks.discard(task)
        if not task.cancelled() and (error := task.exception()):
            log.error("%s failed", task.get_name(), exc_info=error)

    def handlers(self) -> Mapping[int, Handler]:
        """By type, who hears of the records that workers and the keeper send. Trust nothing in them."""
        return {}

    def import_state(self, parts: Mapping[str, Any]) -> None:
        """Take what `export_state` left, perhaps in an earlier release."""

    async def prepare(self, old: Settings | None, new: Settings, change: Change) -> None:
        """Do what can fail (binding, loading) without changing what runs. Raise a PgherdError to refuse.

        A reload comes here even if no setting differs, so that files which settings name are read again.
        """

    def start(self) -> None:
        """Begin background work, with `run_task`. The board exists, but nothing can be forked yet."""

    def launch(self) -> None:
        """Workers can be spawned from now on."""

    def ready(self) -> None:
        """Clients are being served."""

    def contribute(self, snapshot: Snapshot) -> None:
        """Fill in this component's part of a snapshot. Publish when that part changes."""

    def process_started(self, process: Process) -> None:
        """A worker or keeper has a mailbox. Earlier components have sent it their first orders.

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

    def export_state(self, state: UpgradeState) -> None:
        """Add what the next supervisor needs. Change nothing: the exec may fail."""


class Components(list[Component]):
    """In the order in which each hook is called."""

    def tell(self, call: Callable[[Component], object]) -> None:
        """One that fails does not keep the news from the others."""
        for component in self:
            try:
                call(component)
            except Exception:
                log.exception("%s failed", type(component).__name__)

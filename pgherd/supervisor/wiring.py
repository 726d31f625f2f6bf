"""The supervisor: its life, the services that it gives components, and what an operator can ask of it."""

from __future__ import annotations

import asyncio
import logging
import time
from collections.abc import Callable, Coroutine, Iterable, Mapping
from typing import Any, Literal, TypeVar

from pgherd._native import lib
from pgherd.admin.database import AdminDatabase
from pgherd.auth.component import Secrets
from pgherd.auth.failed_logins import GuessTable
from pgherd.auth.rest_changes import RemoteClaims
from pgherd.auth.untrusted_logins import ForeignLogins
from pgherd.cluster.peers import Peers
from pgherd.cluster.routes import Routes
from pgherd.cluster.stale_pools import Renewal
from pgherd.component import Component, Handover
from pgherd.config import Settings, Sources, apply_patch
from pgherd.config.remote_backends import confine_new_backends
from pgherd.control.pauses import Pauses
from pgherd.control.reconfigure import Applied, Reconfiguration, run_actions
from pgherd.errors import NotFoundError, NotRunningError, PgherdError, SettingsConflictError, SettingsError
from pgherd.ipc.board import Board
from pgherd.ipc.process import Process
from pgherd.listeners.component import Listeners
from pgherd.observe.hooks import Faults
from pgherd.observe.observer import Observer
from pgherd.processes.backoff import FREE_FAILURES
from pgherd.processes.children import Children, Handler
from pgherd.processes.descriptors import DescriptorLimit
from pgherd.processes.lingering_servers import LingeringServers
from pgherd.processes.liveness import Patrol
from pgherd.processes.moving_clients import MovingClients
from pgherd.processes.publisher import Outcome, Publisher
from pgherd.processes.shutdown import QUICK_SECONDS, Shutdown
from pgherd.processes.workers import Workers
from pgherd.scaling.component import Scaler
from pgherd.scaling.warming import Warming
from pgherd.upgrade.takeover import Succession

log = logging.getLogger(__name__)

SETTLE_SECONDS = 10.0

Part = TypeVar("Part", bound=Component)
State = Literal["new", "starting", "running", "draining", "stopped"]


def _is_being_cancelled() -> bool:
    task = asyncio.current_task()
    return task is not None and task.cancelling() > 0


class Supervisor:
    """Runs once. Every method is for the thread of the event loop on which it is started.

    It installs no signal handler and sets up no logging, so it can be a guest in another program.
    """

    board: Board  # from before the components' `start` until after their `stop`

    def __init__(
        self,
        settings: Settings,
        *,
        sources: Sources | None = None,
        testing: bool = False,
        inherited: Handover | None = None,
        components: Iterable[Callable[[Supervisor], Component]] = (),
        spare_strategy: Any = None,
        server_password: Any = None,
    ) -> None:
        self.settings = settings
        self.sources = sources  # what a reload reads
        self.testing = testing
        self.inherited = inherited
        self.spare_strategy = spare_strategy  # a host program's own, in place of `spare.strategy`
        self.server_password = server_password  # a host program's callable
        self.state: State = "new"
        self.started_at = time.monotonic()

        self._parts: list[Component] = []
        self._tasks: set[asyncio.Task[Any]] = set()
        self._starting: asyncio.Task[None] | None = None
        self._ending: asyncio.Task[None] | None = None
        self._stopped = asyncio.Event()
        self._shutdown = Shutdown(self)
        self.reconfiguration = Reconfiguration(self)
        self.children = Children(self)
        self.workers = Workers(self)
        self.pauses = Pauses(self)

        self.add(DescriptorLimit(self))
        self.publisher = self.add(Publisher(self))
        self._succession = self.add(Succession(self))
        self.routes = Routes(self)
        self.secrets = self.add(Secrets(self))  # the first checks need it, and so do the first clients
        self.add(GuessTable(self))
        self.listeners = self.add(Listeners(self))
        self.add(self.routes)
        self.add(RemoteClaims(self))
        self.add(ForeignLogins(self))
        self.renewal = self.add(Renewal(self))
        self.admin = self.add(AdminDatabase(self))
        self.peers = self.add(Peers(self))
        self.observer = self.add(Observer(self))
        self.faults = self.add(Faults(self)) if testing else None
        self.add(MovingClients(self))
        self._warming = self.add(Warming(self))
        self.add(Patrol(self))
        self.add(LingeringServers(self))
        self.add(Scaler(self))
        for make in components:
            self.add(make(self))

    # For components.

    def add(self, component: Part) -> Part:
        """Before the start."""
        self._parts.append(component)
        return component

    @property
    def components(self) -> list[Component]:
        return [*self._parts, self.pauses]

    def tell_components(self, call: Callable[[Component], object]) -> None:
        """One that fails does not keep the news from the others."""
        for component in self.components:
            try:
                call(component)
            except Exception:
                log.exception("%s failed", type(component).__name__)

    def on(self, record_type: int, handler: Handler) -> None:
        """Have `handler(process, record)` called for each such record. Trust nothing in it."""
        self.children.on(record_type, handler)

    def publish(self) -> Outcome:
        """Have a new snapshot sent soon. Awaiting this is optional, and gives the processes that lag."""
        return self.publisher.request()

    def run_task(self, work: Coroutine[Any, Any, Any]) -> asyncio.Task[Any]:
        """Run in the background. A failure is logged, and the task is cancelled when the pooler stops."""
        task = asyncio.create_task(work, name=getattr(work, "__qualname__", None))
        self._tasks.add(task)
        task.add_done_callback(self._on_task_done)
        return task

    def _on_task_done(self, task: asyncio.Task[Any]) -> None:
        self._tasks.discard(task)
        if not task.cancelled() and (error := task.exception()):
            log.error("%s failed", task.get_name(), exc_info=error)

    @property
    def keeper(self) -> Process | None:
        return self.workers.keeper

    @property
    def is_draining(self) -> bool:
        return self.state in ("draining", "stopped")

    @property
    def is_ready(self) -> bool:
        """Whether a new client would find a worker."""
        return self.state == "running" and any(worker.is_ready for worker in self.workers.active)

    def require_running(self) -> None:
        if self.state != "running":
            raise NotRunningError("pgherd is shutting down" if self.is_draining else "pgherd has not started")

    # Its life.

    async def start(self) -> None:
        """Returns when clients are being served. A failure leaves nothing behind."""
        if self.state != "new":
            raise NotRunningError("a supervisor can be started only once")
        self.state = "starting"
        self._starting = asyncio.create_task(self._start())
        try:
            await self._starting
        except BaseException as error:
            was_stopped = self.is_draining
            await self.stop()
            if was_stopped and not _is_being_cancelled():
                raise NotRunningError("pgherd was stopped before it had started") from None
            if isinstance(error, OSError):
                raise PgherdError(f"cannot start: {error}") from error
            raise

    async def _start(self) -> None:
        self.board = self._succession.open_board()
        self.children.preload_fork_server()
        change = await self.reconfiguration.prepare(None, self.settings)
        run_actions(change.commits)
        for component in self.components:
            await component.start()
        self._succession.adopt_processes()
        self.publisher.publish_now()
        self.workers.open()
        self.children.release_fork_server()
        for component in self.components:
            component.launch()

        def are_all_ready() -> bool:
            keeper = self.keeper
            if keeper is None or keeper.is_legacy or self.workers.queued:
                return False
            return all(process.is_ready and process.pid for process in (keeper, *self.workers.active))

        await self.children.wait_until(lambda: are_all_ready() or self.workers.failures > FREE_FAILURES)
        if not are_all_ready():
            raise PgherdError(f"cannot start: {self.children.last_trouble}")
        # A worker confirms its settings before it has read the orders with the listening sockets.
        await asyncio.gather(*(worker.ping() for worker in self.workers.active))
        self.state = "running"
        run_actions(change.follow_ups)
        for component in self.components:
            component.ready()

    def begin_drain(self, timeout: float | None = None) -> asyncio.Task[None]:
        """Take no new client, end each between transactions, and stop. A second call can only hasten it."""
        timeout = self.settings.workers.drain_timeout if timeout is None else timeout
        if timeout:
            self._shutdown.limit_to(timeout)
        if self._ending is None:
            self.state = "draining"
            if self._starting is not None:
                self._starting.cancel()
            self.workers.close()
            self._ending = asyncio.create_task(self._end())
        return self._ending

    async def drain(self, timeout: float | None = None) -> None:
        """By default it has `workers.drain_timeout`; 0 is no limit."""
        await asyncio.shield(self.begin_drain(timeout))

    async def stop(self) -> None:
        """Stop now; this cuts a drain short too, and gives a start up."""
        await self.drain(QUICK_SECONDS)

    async def wait_stopped(self) -> None:
        await self._stopped.wait()

    async def _end(self) -> None:
        try:
            if self._starting is not None:
                await asyncio.wait([self._starting])  # or it would open what has just been closed
            self.tell_components(lambda component: component.begin_drain())
            await self._shutdown.end_processes()
            for task in self._tasks:
                task.cancel()
            await asyncio.gather(*self._tasks, return_exceptions=True)
            for component in reversed(self.components):
                try:
                    await component.stop()
                except Exception:
                    log.exception("%s could not be stopped", type(component).__name__)
            if hasattr(self, "board"):
                self.board.close()
        finally:
            self.state = "stopped"
            self._stopped.set()

    async def export(self) -> Handover:
        """For an upgrade. Hold `reconfiguration.lock`, and exec without yielding to the loop after this."""
        deadline = time.monotonic() + SETTLE_SECONDS
        while any(component.is_busy for component in self.components) or not all(
            child.pidfd >= 0 and child.mailbox.is_open and child.mailbox.is_flushed for child in self.children
        ):
            if time.monotonic() > deadline:
                raise PgherdError("some workers are not taking their orders: try again later")
            await asyncio.sleep(0.005)
        self.require_running()
        handover = Handover()
        for component in self.components:
            component.export_state(handover)
        return handover

    # For operators.

    @property
    def revision(self) -> int:
        return self.reconfiguration.revision

    @property
    def changes(self) -> list[Applied]:
        """The recent ones, oldest first."""
        return list(self.reconfiguration.history)

    async def configure(
        self,
        patch: Mapping[str, Any] | Settings,
        *,
        source: str = "python",
        remote: bool = False,
        dry_run: bool = False,
        if_revision: int | None = None,
        before_commit: Callable[[Settings], object] | None = None,
    ) -> Applied:
        """Apply a merge patch, or whole settings. Returns when every process runs them, or has had its time.

        `remote` refuses what may not change over REST. `before_commit` is the last step that may fail.
        After any exception nothing has changed.
        """
        async with self.reconfiguration.lock:
            self.require_running()
            if if_revision not in (None, self.revision):
                raise SettingsConflictError("the settings have changed since they were read")
            new = patch if isinstance(patch, Settings) else apply_patch(self.settings, patch)
            if remote:
                new = confine_new_backends(self.settings, new)
            return await self.reconfiguration.apply(
                new, source, remote=remote, dry_run=dry_run, before_commit=before_commit
            )

    async def reload(self) -> Applied:
        """Read the settings again as at the start, and the files that they name. This undoes `configure`."""
        async with self.reconfiguration.lock:
            self.require_running()
            try:
                new = await asyncio.to_thread(self.sources.load) if self.sources else self.settings
                return await self.reconfiguration.apply(new, "reload", is_reload=True)
            except PgherdError as error:
                reasons = error.problems if isinstance(error, SettingsError) else [error]
                log.error("the settings stay as they were: %s", "; ".join(map(str, reasons)))
                raise

    async def pause(self, database: str | None = None, timeout: float | None = None) -> None:
        """Hold new transactions, and return once no server connection is left. Raises PauseError."""
        self.require_running()
        await self.pauses.pause(database, self.settings.pool.pause_timeout if timeout is None else timeout)

    async def resume(self, database: str | None = None) -> None:
        self.require_running()
        await self.pauses.resume(database)
        self._warming.start_over()

    async def reconnect(self, database: str | None = None) -> None:
        """Have each server connection closed as soon as no client holds it."""
        self.require_running()
        self.secrets.reconnect(database)
        await self.pauses.reconnect(database)

    async def disconnect_client(self, client_id: int) -> None:
        await self._order_for_client(lib.HERD_ORDER_DISCONNECT, client_id)

    async def cancel_client(self, client_id: int) -> None:
        await self._order_for_client(lib.HERD_ORDER_CANCEL, client_id)

    async def _order_for_client(self, order: int, client_id: int) -> None:
        self.require_running()
        worker = self.workers.with_pid(self.observer.client(client_id).worker)
        if worker is None:
            raise NotFoundError(f"there is no client {client_id}")
        worker.send_token(order, client_id)
        await worker.ping()

    async def retire_worker(self, pid: int) -> None:
        """Replace a worker. Its clients move to others as they fall idle."""
        self.require_running()
        worker = self.workers.with_pid(pid)
        if worker is None:
            raise NotFoundError(f"there is no worker {pid}")
        self.workers.replace(worker)
        await worker.ping()

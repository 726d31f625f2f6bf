"""The order in which components and processes start, end, and are handed to the next release."""

import asyncio
import logging
import time

from pgherd.component import Components, Phase, UpgradeState
from pgherd.control.reconfigure import Reconfiguration, run_actions
from pgherd.errors import NotRunningError, PgherdError
from pgherd.ipc.board import Board
from pgherd.processes.backoff import FREE_FAILURES
from pgherd.processes.children import Children
from pgherd.processes.publisher import Publisher
from pgherd.processes.shutdown import QUICK_SECONDS, Shutdown
from pgherd.processes.workers import Workers

log = logging.getLogger(__name__)

SETTLE_SECONDS = 10.0


def _is_being_cancelled() -> bool:
    task = asyncio.current_task()
    return task is not None and task.cancelling() > 0


class Lifecycle:
    """Runs once. Every method is for the thread of the event loop on which it is started."""

    def __init__(
        self,
        phase: Phase,
        components: Components,
        board: Board,
        children: Children,
        workers: Workers,
        publisher: Publisher,
        reconfiguration: Reconfiguration,
    ) -> None:
        self._phase = phase
        self._components = components
        self._board = board
        self._children = children
        self._workers = workers
        self._publisher = publisher
        self._reconfiguration = reconfiguration
        self._shutdown = Shutdown(board, children, workers)
        self._starting: asyncio.Task[None] | None = None
        self._ending: asyncio.Task[None] | None = None
        self._stopped = asyncio.Event()

    async def start(self, inherited: UpgradeState | None = None) -> None:
        """Returns when clients are being served. A failure leaves nothing behind."""
        if self._phase.name != "new":
            raise NotRunningError("a supervisor can be started only once")
        self._phase.name = "starting"
        self._starting = asyncio.create_task(self._start(inherited))
        try:
            await self._starting
        except BaseException as error:
            was_stopped = self._phase.is_draining
            await self.stop()
            if was_stopped and not _is_being_cancelled():
                raise NotRunningError("pgherd was stopped before it had started") from None
            if isinstance(error, OSError):
                raise PgherdError(f"cannot start: {error}") from error
            raise

    async def _start(self, inherited: UpgradeState | None) -> None:
        if inherited is not None:
            for component in self._components:
                component.import_state(inherited.parts)
        if not self._board.is_open:
            self._board.open()
        self._children.open()
        change = await self._reconfiguration.prepare(None, self._reconfiguration.settings)
        run_actions(change.commits)
        for component in self._components:
            component.start()
        self._publisher.publish_now()
        self._workers.open()
        self._children.release_fork_server()
        for component in self._components:
            component.launch()

        def are_all_ready() -> bool:
            keeper = self._workers.keeper
            if keeper is None or keeper.is_inherited or self._workers.queued:
                return False
            return all(process.is_ready and process.pid for process in (keeper, *self._workers.active))

        await self._children.wait_until(lambda: are_all_ready() or self._workers.failures > FREE_FAILURES)
        if not are_all_ready():
            raise PgherdError(f"cannot start: {self._children.last_trouble}")
        # A worker confirms its settings before it has read the orders with the listening sockets.
        await asyncio.gather(*(worker.ping() for worker in self._workers.active))
        self._phase.name = "running"
        run_actions(change.follow_ups)
        for component in self._components:
            component.ready()

    def begin_drain(self, timeout: float | None = None) -> asyncio.Task[None]:
        """Take no new client, end each between transactions, and stop. A second call can only hasten it."""
        timeout = self._reconfiguration.settings.workers.drain_timeout if timeout is None else timeout
        if timeout:
            self._shutdown.limit_to(timeout)
        if self._ending is None:
            self._phase.name = "draining"
            if self._starting is not None:
                self._starting.cancel()
            self._workers.close()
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
            self._components.tell(lambda component: component.begin_drain())
            await self._shutdown.end_processes()
            tasks = [task for component in self._components for task in component.tasks]
            for task in tasks:
                task.cancel()
            await asyncio.gather(*tasks, return_exceptions=True)
            for component in reversed(self._components):
                try:
                    await component.stop()
                except Exception:
                    log.exception("%s could not be stopped", type(component).__name__)
            self._board.close()
        finally:
            self._phase.name = "stopped"
            self._stopped.set()

    async def export(self) -> UpgradeState:
        """For an upgrade. Hold `reconfiguration.lock`, and exec without yielding to the loop after this."""
        deadline = time.monotonic() + SETTLE_SECONDS
        while any(component.is_busy for component in self._components) or not all(
            child.pidfd >= 0 and child.mailbox.is_open and child.mailbox.is_flushed
            for child in self._children
        ):
            if time.monotonic() > deadline:
                raise PgherdError("some workers are not taking their orders: try again later")
            await asyncio.sleep(0.005)
        self._phase.require_running()
        if self._phase.is_leaving:
            raise NotRunningError("pgherd is shutting down")
        state = UpgradeState()
        for component in self._components:
            component.export_state(state)
        return state

"""A supervisor that has its process to itself, and so owns the signals and the log."""

from __future__ import annotations

import asyncio
import contextlib
import logging
import os
import signal
import sys
from concurrent.futures import ThreadPoolExecutor

from pgherd import __version__
from pgherd.api.server import ApiServer
from pgherd.base.signals import hold_signals
from pgherd.base.systemd import Systemd
from pgherd.component import Change, Component, Handover
from pgherd.config import Settings, Sources
from pgherd.errors import PgherdError
from pgherd.observe.logs import configure_logging
from pgherd.processes.shutdown import QUICK_SECONDS
from pgherd.supervisor.privileges import drop_privileges
from pgherd.supervisor.wiring import Supervisor
from pgherd.upgrade.component import Upgrade

log = logging.getLogger("pgherd")


class _Service(Component):
    def __init__(self, supervisor: Supervisor, user: str | None) -> None:
        super().__init__(supervisor)
        self._user = user

    async def prepare(self, old: Settings | None, new: Settings, change: Change) -> None:
        change.on_commit(lambda: configure_logging(new.log))

    async def start(self) -> None:
        if self._user is not None:
            self.supervisor.listeners.give_to(self._user)
            drop_privileges(self._user)
            if not os.access(sys.executable, os.X_OK):
                log.warning(
                    "%s may not run %s, so upgrades and a new fork server will fail: "
                    "install pgherd where that user can read it",
                    self._user,
                    sys.executable,
                )

    def ready(self) -> None:
        supervisor = self.supervisor
        log.info(
            "pgherd %s (process %d) is listening on %s, in %s mode with %d workers",
            __version__,
            os.getpid(),
            ", ".join(supervisor.listeners.addresses),
            supervisor.settings.pool.mode,
            supervisor.workers.count,
        )


class _Reloads(Component):
    """Those that SIGHUP asks for. One that waits for an upgrade is left to the next supervisor."""

    def __init__(self, supervisor: Supervisor) -> None:
        super().__init__(supervisor)
        self._is_ready = asyncio.Event()
        self._unfinished = 0

    def request(self) -> None:
        self._unfinished += 1
        self.supervisor.run_task(self._reload())

    def ready(self) -> None:
        self._is_ready.set()
        if self.supervisor.inherited and self.supervisor.inherited.state.get("reload_is_due"):
            self.request()

    def export_state(self, handover: Handover) -> None:
        handover.state["reload_is_due"] = self._unfinished > 0

    async def _reload(self) -> None:
        try:
            await self._is_ready.wait()
            with contextlib.suppress(PgherdError):  # it has logged why
                await self.supervisor.reload()
        except Exception:
            log.exception("the reload failed")
        finally:
            self._unfinished -= 1


async def serve(
    settings: Settings, sources: Sources, *, user: str | None, inherited: Handover | None
) -> None:
    supervisor = Supervisor(settings, sources=sources, inherited=inherited)
    supervisor.add(Systemd(supervisor))
    supervisor.add(Upgrade(supervisor))
    supervisor.add(ApiServer(supervisor))
    supervisor.add(_Service(supervisor, user))
    reloads = supervisor.add(_Reloads(supervisor))

    loop = asyncio.get_running_loop()
    loop.set_default_executor(ThreadPoolExecutor(initializer=hold_signals))
    starting = asyncio.create_task(supervisor.start())

    def end(number: signal.Signals) -> None:
        if supervisor.state in ("new", "starting"):
            starting.cancel()
        elif number == signal.SIGTERM:
            log.info("draining: clients are disconnected as their transactions end")
            supervisor.begin_drain()
        else:
            log.info("stopping now")
            supervisor.begin_drain(QUICK_SECONDS)

    for number in (signal.SIGTERM, signal.SIGINT):
        loop.add_signal_handler(number, end, number)
    loop.add_signal_handler(signal.SIGHUP, reloads.request)

    await asyncio.wait([starting])
    if not starting.cancelled():
        starting.result()
    if supervisor.state != "new":
        await supervisor.wait_stopped()
    log.info("stopped")

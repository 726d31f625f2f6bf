"""A supervisor that has its process to itself, and so owns the signals and the log."""

from __future__ import annotations

import asyncio
import contextlib
import logging
import os
import signal
import sys
from collections.abc import Mapping
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from typing import Any

from pgherd.base import systemd
from pgherd.base.held_sources import hold_sources
from pgherd.base.signals import hold_signals
from pgherd.base.version import __version__
from pgherd.component import Change, Component, CurrentSettings, Phase, UpgradeState
from pgherd.config import Settings, Sources
from pgherd.control.reconfigure import Reconfiguration
from pgherd.errors import PgherdError
from pgherd.journal import acting_as
from pgherd.listeners.component import Listeners
from pgherd.observe.logs import configure_logging
from pgherd.processes.shutdown import QUICK_SECONDS
from pgherd.processes.workers import Workers
from pgherd.supervisor.privileges import drop_privileges, find_account
from pgherd.supervisor.watching import Watching
from pgherd.supervisor.wiring import Supervisor
from pgherd.upgrade.component import Upgrade

log = logging.getLogger("pgherd")


class _Systemd(Component):
    def __init__(self, phase: Phase) -> None:
        self._phase = phase

    async def prepare(self, old: Settings | None, new: Settings, change: Change) -> None:
        if old is not None:
            systemd.notify_reloading()
            change.on_applied(self.ready)
            change.on_rollback(self.ready)

    def start(self) -> None:
        self.run_task(systemd.feed_watchdog())

    def ready(self) -> None:
        if not self._phase.is_draining:  # a reload may end after the drain has begun
            systemd.notify("READY=1", "STATUS=Serving")

    def begin_drain(self) -> None:
        systemd.notify("STOPPING=1", "STATUS=Waiting for transactions to end")


class _LogAndUser(Component):
    def __init__(
        self, settings: CurrentSettings, listeners: Listeners, workers: Workers, user: str | None
    ) -> None:
        self._settings = settings
        self._listeners = listeners
        self._workers = workers
        self._user = user

    async def prepare(self, old: Settings | None, new: Settings, change: Change) -> None:
        change.on_commit(lambda: configure_logging(new.log))

    def start(self) -> None:
        if self._user is not None:
            self._listeners.give_to(self._user)
            drop_privileges(self._user)
            if not os.access(sys.executable, os.X_OK):
                log.warning(
                    "%s may not run %s, so upgrades and a new fork server will fail: "
                    "install pgherd where that user can read it",
                    self._user,
                    sys.executable,
                )

    def ready(self) -> None:
        log.info(
            "pgherd %s (process %d) is listening on %s, in %s mode with %d workers",
            __version__,
            os.getpid(),
            ", ".join(self._listeners.addresses),
            self._settings().pool.mode,
            self._workers.count,
        )


class _Reloads(Component):
    """Those that SIGHUP asks for. One that waits for an upgrade is left to the next supervisor."""

    def __init__(self, reconfiguration: Reconfiguration) -> None:
        self._reconfiguration = reconfiguration
        self._is_ready = asyncio.Event()

    def request(self) -> None:
        self.run_task(self._reload())

    def ready(self) -> None:
        self._is_ready.set()

    def import_state(self, parts: Mapping[str, Any]) -> None:
        if parts["reload_is_due"]:
            self.request()

    def export_state(self, state: UpgradeState) -> None:
        state.parts["reload_is_due"] = bool(self.tasks)

    async def _reload(self) -> None:
        await self._is_ready.wait()
        with acting_as("SIGHUP"), contextlib.suppress(PgherdError):  # it has logged why
            await self._reconfiguration.reload()


async def serve(
    settings: Settings, sources: Sources, *, user: str | None, watch: bool, inherited: UpgradeState | None
) -> None:
    supervisor = Supervisor(settings, sources=sources)
    phase, lifecycle, workers = supervisor.phase, supervisor.lifecycle, supervisor.workers
    supervisor.add(_Systemd(phase))
    dismiss_admins = partial(supervisor.admin.dismiss, "the pooler is being upgraded")
    supervisor.add_api(
        supervisor.add(Upgrade(phase, workers, supervisor.reconfiguration, lifecycle.export, dismiss_admins))
    )
    hold_sources("pgherd.api", "pgherd.config")  # an upgrade may be the first request
    if user is not None and supervisor.api is not None:
        supervisor.api.load()  # that user may be unable to read the installation
    if user is not None:
        supervisor.auth.run_commands_as(find_account(user))
    supervisor.add(_LogAndUser(lambda: supervisor.settings, supervisor.listeners, workers, user))
    reloads = supervisor.add(_Reloads(supervisor.reconfiguration))
    if watch:
        supervisor.add(Watching(lambda: supervisor.settings, sources, reloads.request))

    loop = asyncio.get_running_loop()
    loop.set_default_executor(ThreadPoolExecutor(initializer=hold_signals))
    starting = asyncio.create_task(lifecycle.start(inherited))

    def drain() -> None:
        if not phase.is_draining:
            log.info("draining: clients are disconnected as their transactions end")
            lifecycle.begin_drain()

    def end(number: signal.Signals) -> None:
        if phase.name in ("new", "starting"):
            starting.cancel()
        elif number == signal.SIGINT:
            log.info("stopping now")
            lifecycle.begin_drain(QUICK_SECONDS)
        elif (delay := supervisor.settings.workers.drain_delay) and not phase.is_leaving:
            log.info("/readyz fails from now on; serving for %g s more (workers.drain_delay)", delay)
            phase.is_leaving = True
            loop.call_later(delay, drain)
        else:
            drain()

    for number in (signal.SIGTERM, signal.SIGINT):
        loop.add_signal_handler(number, end, number)
    loop.add_signal_handler(signal.SIGHUP, reloads.request)

    await asyncio.wait([starting])
    if not starting.cancelled():
        starting.result()
    if phase.name != "new":
        await lifecycle.wait_stopped()
    log.info("stopped")

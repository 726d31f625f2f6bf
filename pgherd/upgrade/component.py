"""The running supervisor's part in an upgrade: hold the trial, then exec."""

from __future__ import annotations

import asyncio
import logging
import os
import signal
import sys

from pydantic import BaseModel

from pgherd import __version__
from pgherd.base import systemd
from pgherd.base.signals import hold_signals, release_signals
from pgherd.component import Change, Component, Handover
from pgherd.config import Settings
from pgherd.errors import PgherdError
from pgherd.supervisor.wiring import Supervisor
from pgherd.upgrade import state as parcel
from pgherd.upgrade.preflight import UpgradeError, command_line, hold_trial

log = logging.getLogger("pgherd.upgrade")

REPLY_SECONDS = 0.1  # for the API to send its answer before the exec closes the connection


class UpgradeStatus(BaseModel):
    version: str
    upgrades: int
    """How many this process has been through."""
    in_progress: bool
    draining_workers: int
    """Workers of earlier releases that still have clients."""
    error: str | None
    """Why the last attempt failed."""


class Upgrade(Component):
    """Only for `pgherd run`: a host program's process is not ours to replace."""

    def __init__(self, supervisor: Supervisor) -> None:
        super().__init__(supervisor)
        self._earlier = supervisor.inherited.state["upgrade"] if supervisor.inherited else None
        self._count: int = self._earlier["count"] + 1 if self._earlier else 0
        self._in_progress = True  # until the start is complete
        self._error: str | None = None

    @staticmethod
    def of(supervisor: Supervisor) -> Upgrade:
        for component in supervisor.components:
            if isinstance(component, Upgrade):
                return component
        raise UpgradeError("only a pooler that was started by `pgherd run` can be upgraded in place")

    async def prepare(self, old: Settings | None, new: Settings, change: Change) -> None:
        if old is None:
            asyncio.get_running_loop().add_signal_handler(signal.SIGUSR2, self._on_signal)

    def ready(self) -> None:
        self._in_progress = False
        if self._earlier:
            log.info("upgraded from %s to %s", self._earlier["version"], __version__)
            release_signals()

    def export_state(self, handover: Handover) -> None:
        handover.state["upgrade"] = {"count": self._count, "version": __version__}

    def status(self) -> UpgradeStatus:
        return UpgradeStatus(
            version=__version__,
            upgrades=self._count,
            in_progress=self._in_progress,
            draining_workers=sum(worker.is_legacy for worker in self.supervisor.workers),
            error=self._error,
        )

    async def request(self) -> UpgradeStatus:
        """Returns when the trial has passed; the exec follows in a moment. Raises UpgradeError."""
        tried = self._begin()
        await tried.wait()
        if self._error:
            raise UpgradeError(self._error)
        return self.status()

    def _on_signal(self) -> None:
        try:
            self._begin()
        except PgherdError as error:
            log.warning("SIGUSR2 is ignored: %s", error)

    def _begin(self) -> asyncio.Event:
        self.supervisor.require_running()
        if self._in_progress:
            raise UpgradeError("an upgrade is already under way")
        self._in_progress, self._error = True, None
        tried = asyncio.Event()
        self.supervisor.run_task(self._attempt(tried))
        return tried

    async def _attempt(self, tried: asyncio.Event) -> None:
        supervisor = self.supervisor
        try:
            async with supervisor.reconfiguration.lock:
                version = await hold_trial(supervisor.settings)
                log.info("release %s has passed its trial, and takes over", version)
                tried.set()
                # Later signals wait for the new supervisor. Earlier ones are handled during this pause.
                hold_signals()
                await asyncio.sleep(REPLY_SECONDS)
                self._exec(await supervisor.export())
        except (PgherdError, OSError) as error:
            self._error = f"{error}; release {__version__} carries on"
            log.error("%s", self._error)
        finally:
            release_signals()
            self._error = self._error or "the upgrade was interrupted"
            self._in_progress = False
            tried.set()

    def _exec(self, handover: Handover) -> None:
        """Returns only by raising OSError."""
        fd = parcel.pack(handover, self.supervisor.settings)
        self.supervisor.admin.dismiss("the pooler is being upgraded")
        systemd.notify_reloading()
        for handler in (*logging.getLogger().handlers, *logging.getLogger("pgherd").handlers):
            handler.flush()
        try:
            for kept in (fd, *handover.descriptors):
                os.set_inheritable(kept, True)
            os.execve(sys.executable, command_line(), os.environ | {parcel.VARIABLE: str(fd)})
        finally:
            os.close(fd)
            for kept in handover.descriptors:
                os.set_inheritable(kept, False)
            systemd.notify("READY=1")

"""The running supervisor's part in an upgrade: check the installed release, then exec."""

from __future__ import annotations

import asyncio
import logging
import os
import signal
import sys
from collections.abc import Awaitable, Callable, Mapping
from typing import Any

from pydantic import BaseModel

from pgherd.base import systemd
from pgherd.base.signals import hold_signals, release_signals
from pgherd.base.version import __version__
from pgherd.component import Action, Change, Component, Phase, UpgradeState
from pgherd.config import Settings
from pgherd.control.reconfigure import Reconfiguration
from pgherd.errors import PgherdError
from pgherd.processes.workers import Workers
from pgherd.upgrade.preflight import UpgradeError, check_installed_release, command_line
from pgherd.upgrade.state import VARIABLE, pack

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

    def __init__(
        self,
        phase: Phase,
        workers: Workers,
        reconfiguration: Reconfiguration,
        export: Callable[[], Awaitable[UpgradeState]],
        before_exec: Action,
    ) -> None:
        self._phase = phase
        self._workers = workers
        self._reconfiguration = reconfiguration
        self._export = export
        self._before_exec = before_exec
        self._earlier_version: str | None = None
        self._count = 0
        self._in_progress = True  # until the start is complete
        self._error: str | None = None

    async def prepare(self, old: Settings | None, new: Settings, change: Change) -> None:
        if old is None:
            asyncio.get_running_loop().add_signal_handler(signal.SIGUSR2, self._on_signal)

    def ready(self) -> None:
        self._in_progress = False
        if self._earlier_version:
            log.info("upgraded from %s to %s", self._earlier_version, __version__)
            if staying := self._workers.incompatible:
                log.warning(
                    "this release cannot read the state of the clients of %s: they stay there, under the "
                    "settings as they were, until they leave",
                    ", ".join(map(str, staying)),
                )
            release_signals()

    def import_state(self, parts: Mapping[str, Any]) -> None:
        self._earlier_version, self._count = parts["upgrade"]["version"], parts["upgrade"]["count"] + 1

    def export_state(self, state: UpgradeState) -> None:
        state.parts["upgrade"] = {"count": self._count, "version": __version__}

    def status(self) -> UpgradeStatus:
        return UpgradeStatus(
            version=__version__,
            upgrades=self._count,
            in_progress=self._in_progress,
            draining_workers=sum(worker.is_inherited for worker in self._workers),
            error=self._error,
        )

    async def request(self) -> UpgradeStatus:
        """Returns when the preflight check has passed; the exec follows in a moment. Raises UpgradeError."""
        checked = self._begin()
        await checked.wait()
        if self._error:
            raise UpgradeError(self._error)
        return self.status()

    def _on_signal(self) -> None:
        try:
            self._begin()
        except PgherdError as error:
            log.warning("SIGUSR2 is ignored: %s", error)

    def _begin(self) -> asyncio.Event:
        self._phase.require_running()
        if self._in_progress:
            raise UpgradeError("an upgrade is already under way")
        self._in_progress, self._error = True, None
        checked = asyncio.Event()
        self.run_task(self._attempt(checked))
        return checked

    async def _attempt(self, checked: asyncio.Event) -> None:
        try:
            async with self._reconfiguration.lock:
                version = await check_installed_release(self._reconfiguration.settings)
                log.info("release %s has passed its preflight check, and takes over", version)
                checked.set()
                # Later signals wait for the new supervisor. Earlier ones are handled during this pause.
                hold_signals()
                await asyncio.sleep(REPLY_SECONDS)
                self._exec(await self._export())
        except (PgherdError, OSError) as error:
            self._error = f"{error}; release {__version__} carries on"
            log.error("%s", self._error)
        finally:
            release_signals()
            self._error = self._error or "the upgrade was interrupted"
            self._in_progress = False
            checked.set()

    def _exec(self, state: UpgradeState) -> None:
        """Returns only by raising OSError."""
        fd = pack(state, self._reconfiguration.settings)
        self._before_exec()
        systemd.notify_reloading()
        for handler in (*logging.getLogger().handlers, *logging.getLogger("pgherd").handlers):
            handler.flush()
        try:
            for kept in (fd, *state.descriptors):
                os.set_inheritable(kept, True)
            os.execve(sys.executable, command_line(), os.environ | {VARIABLE: str(fd)})
        finally:
            os.close(fd)
            for kept in state.descriptors:
                os.set_inheritable(kept, False)
            systemd.notify("READY=1")

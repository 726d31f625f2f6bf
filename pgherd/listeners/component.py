"""The component that keeps the listeners as the settings say."""

from __future__ import annotations

import asyncio
import contextlib
import itertools
import logging
import os
import pwd
import socket
from collections.abc import Mapping
from typing import Any

from pgherd._native import lib
from pgherd.base.systemd import activated_sockets
from pgherd.component import Change, Component, CurrentSettings, Publish, UpgradeState
from pgherd.config import Settings
from pgherd.config.listen import ListenSettings
from pgherd.errors import PgherdError, SettingsError
from pgherd.ipc.board import Board
from pgherd.ipc.process import Process
from pgherd.ipc.snapshot import Snapshot
from pgherd.listeners import counters
from pgherd.listeners.auto import AutoChoice, Reading
from pgherd.listeners.binding import open_listeners
from pgherd.listeners.distribution import REFERRALS_ID, Distributor, take_back
from pgherd.listeners.listener import Listener
from pgherd.listeners.strategy import check_plugin, choose_strategy
from pgherd.model import AcceptStats, ListenStats
from pgherd.processes.workers import Workers

log = logging.getLogger("pgherd.listen")

REVIEW_SECONDS = 1.0
HANDSHAKE_SECONDS = 0.1  # how long an address that is given up waits for the handshakes in flight
ADDRESS_KEYS = ("host", "port", "socket_dir")


def _moved_keys(old: ListenSettings, new: ListenSettings) -> list[str]:
    return [key for key in ADDRESS_KEYS if getattr(old, key) != getattr(new, key)]


class Listeners(Component):
    def __init__(
        self,
        settings: CurrentSettings,
        board: Board,
        workers: Workers,
        publish: Publish,
        changing: asyncio.Lock,
    ) -> None:
        """`changing` is held during a change of settings."""
        self._settings = settings
        self._board = board
        self._workers = workers
        self._publish = publish
        self._changing = changing
        self._inherited: list[Listener] = []
        self._earlier_overflows = 0
        self.strategy = ""  # in use
        self.port = 0
        self.addresses: list[str] = []
        self._serving: list[Listener] = []
        self._closing: dict[Listener, asyncio.Task[None]] = {}
        self._ids = itertools.count(1)
        self._from_systemd = False
        self._distributor = Distributor()
        self._overflows = counters.Overflows()
        self._empty_wakeups = counters.EmptyWakeups()
        self._wanted_workers = 0
        self._auto = AutoChoice()
        self._steering_due: asyncio.Handle | None = None

    @property
    def _all(self) -> list[Listener]:
        return [*self._serving, *self._closing]

    async def prepare(self, old: Settings | None, new: Settings, change: Change) -> None:
        for name, path in new.accept.plugins.items():
            check_plugin(name, path)
        listeners = await self._listeners_for(old, new)
        for listener in listeners:
            if listener not in self._all:
                change.on_rollback(listener.close)
        if new.accept.strategy == "reuseport":
            self._prepare_groups(listeners, new, is_first=old is None)
        change.on_commit(lambda: self._commit(listeners, old, new))

    async def _listeners_for(self, old: Settings | None, new: Settings) -> list[Listener]:
        if old is None:
            if given := self._inherited or self._activated():
                return given
        elif not (moved := _moved_keys(old.listen, new.listen)):
            return self._serving
        elif self._from_systemd:
            raise SettingsError.at(f"listen.{moved[0]}", "is set by systemd's socket unit: change it there")
        reusable = [*self._serving, *(listener for listener in self._closing if not listener.address.is_unix)]
        return await open_listeners(new.listen, self.port, reusable, self._ids)

    def _activated(self) -> list[Listener]:
        try:
            activated = activated_sockets()
        except OSError as error:
            raise PgherdError(str(error)) from None
        self._from_systemd = bool(activated)
        return [Listener(next(self._ids), [each]) for each in activated]

    def _prepare_groups(self, listeners: list[Listener], settings: Settings, *, is_first: bool) -> None:
        if self._from_systemd:
            raise SettingsError.at("accept.strategy", "reuseport needs sockets of its own, not systemd's")
        for listener in listeners:
            if listener.address.is_unix or len(listener.sockets) > 1:
                continue
            try:
                if is_first:  # before root is dropped
                    listener.grow_group(settings.workers.max, settings.listen)
                else:
                    listener.check_group()
            except OSError as error:
                raise SettingsError.at(
                    "accept.strategy",
                    f"reuseport cannot open more sockets on {listener.address} ({error.strerror}): "
                    "it needs a descriptor for each worker, and the user that opened the first",
                ) from None

    def _commit(self, listeners: list[Listener], old: Settings | None, new: Settings) -> None:
        for listener in listeners:
            if closing := self._closing.pop(listener, None):
                closing.cancel()
                listener.reopen()
            if old is None or old.listen != new.listen:
                listener.configure(new.listen)
        for listener in self._serving:
            if listener not in listeners:
                listener.begin_closing()
                self._closing[listener] = self.run_task(self._close_when_empty(listener))
        if old is not None and listeners != self._serving:
            log.info("now listening on %s", ", ".join(str(listener.address) for listener in listeners))
        self._serving = listeners
        self.addresses = [str(listener.address) for listener in listeners]
        self.port = next(filter(None, (listener.address.port for listener in listeners)), 0)
        self.port = self.port or listeners[0].address.port_in_name
        if old is None:
            self._overflows.begin_at(self._earlier_overflows, listeners)
        if old is None or old.listen.backlog != new.listen.backlog:
            counters.warn_if_clamped(new.listen)
        if old is not None and (old.accept, old.workers) != (new.accept, new.workers):
            self._auto = AutoChoice()
        self.strategy = choose_strategy(new, self._wanted_workers, self.strategy, self._auto.strategy)
        self._distribute(everyone=True)

    async def _close_when_empty(self, listener: Listener) -> None:
        await asyncio.sleep(HANDSHAKE_SECONDS)
        listener.stop_queueing()
        while listener.queued() or self._changing.locked():
            await asyncio.sleep(HANDSHAKE_SECONDS)
        del self._closing[listener]
        self._close(listener)

    def _close(self, listener: Listener) -> None:
        self._overflows.dropped_by_closed_listeners += listener.dropped()
        self._distributor.withdraw(listener)
        listener.close()

    def _distribute(self, *, everyone: bool = False) -> None:
        self._steering_due = None
        slots: frozenset[int] = frozenset()
        if self.strategy == "reuseport":
            slots = frozenset(worker.slot for worker in self._workers.active)
            everyone |= self._distributor.grow_groups(
                self._serving, max(slots, default=0), self._settings().listen
            )
        for process in filter(None, (self._workers.keeper, *self._workers)) if everyone else ():
            self._distributor.give(process, self._all)
        for listener in self._serving:
            self._distributor.steer(listener, slots)

    def workers_changed(self, wanted: int | None = None) -> None:
        """Some have come or been told to go, or there are to be `wanted` of them."""
        if self.strategy == "reuseport" and self._steering_due is None:
            self._steering_due = asyncio.get_running_loop().call_soon(self._distribute)
        if wanted is None:
            return
        self._wanted_workers = wanted
        strategy = choose_strategy(self._settings(), wanted, self.strategy, self._auto.strategy)
        if strategy != self.strategy:
            log.debug("with %d workers, accept.strategy auto is now %s", wanted, strategy)
            self.strategy = strategy
            self._publish()

    def measure_wakeups(self, totals: Any, now: float) -> None:
        settings = self._settings()
        if settings.accept.strategy == "auto" and settings.workers.clients_per_worker == 1:
            counts = totals.accept.accepted, totals.accept.empty_wakeups, totals.handovers
            self._auto.look(self.strategy, Reading(now, *counts, self._wanted_workers, totals.servers))
            self.workers_changed(self._wanted_workers)

    def defer_accepts(self, wanted: bool) -> None:
        for listener in () if self._from_systemd else self._serving:  # its unit may have its own wishes
            listener.defer_accepts(wanted)

    def give_to(self, user: str) -> None:
        """Before root is dropped. If that cannot be done, dropping it fails too, and says why."""
        with contextlib.suppress(KeyError, OSError, OverflowError):
            uid = int(user) if user.isdecimal() else pwd.getpwnam(user).pw_uid
            for listener in () if self._from_systemd else self._serving:
                listener.give_to(uid)

    def start(self) -> None:
        self.run_task(self._review())

    def ready(self) -> None:
        for worker in self._workers.incompatible:  # retiring would make it send its clients away
            worker.send_token(lib.HERD_ORDER_HOLD_BACK, True)
            for listener_id in (REFERRALS_ID, *(listener.id for listener in self._inherited)):
                take_back(worker, listener_id)

    async def _review(self) -> None:
        while True:
            await asyncio.sleep(REVIEW_SECONDS)
            self._overflows.report(self._all, self._settings().listen)
            self.workers_changed()

    def contribute(self, snapshot: Snapshot) -> None:
        settings, accept = snapshot.settings, snapshot.root.accept
        accept.clients_per_worker = settings.workers.clients_per_worker
        accept.max_clients = settings.listen.max_clients
        accept.max_workers = settings.workers.max
        accept.wake_all = settings.accept.wake == "all"
        accept.refuse_when_full = settings.listen.when_full == "refuse"
        if self.strategy in settings.accept.plugins:
            accept.strategy = lib.HERD_ACCEPT_PLUGIN
            accept.plugin_path = snapshot.text(os.path.abspath(settings.accept.plugins[self.strategy]))
        else:
            accept.strategy = getattr(lib, f"HERD_ACCEPT_{self.strategy.upper()}")

    def process_started(self, process: Process) -> None:
        if not process.is_notifier:
            self._distributor.give(process, self._all)
            self.workers_changed()

    def process_ended(self, process: Process) -> None:
        self._distributor.forget(process)
        self.workers_changed()

    def queued(self) -> int:
        return sum(listener.queued() for listener in self._all)

    def listen_stats(self) -> ListenStats:
        return ListenStats(
            backlog=counters.effective_backlog(self._settings().listen),
            queued=self.queued(),
            overflows=self._overflows.total(self._all),
        )

    def accept_stats(self) -> AcceptStats:
        board, settings = self._board, self._settings()
        totals = board.totals()
        herd_slot_limit = 0
        if self.strategy == "herd" or self.strategy in settings.accept.plugins:
            herd_slot_limit = max((worker.slot for worker in self._workers), default=0) + 1
        empty_wakeups = self._empty_wakeups.count(board, totals, herd_slot_limit)
        return AcceptStats(
            strategy=settings.accept.strategy,
            effective=self.strategy,
            accepted=totals.accept.accepted,
            wakeups=totals.accept.accepted + empty_wakeups,
            empty_wakeups=empty_wakeups,
        )

    def import_state(self, parts: Mapping[str, Any]) -> None:
        state = parts["listeners"]
        self._from_systemd = state["from_systemd"]
        self._earlier_overflows = state["overflows"]
        self._empty_wakeups.highest = state["empty_wakeups"]
        for position, entry in enumerate(state["listeners"], start=1):
            sockets = [socket.socket(fileno=fd) for fd in entry["sockets"]]
            for each in sockets:
                each.setblocking(False)
            self._inherited.append(Listener(entry.get("id", position), sockets, entry["file_inode"]))
        self._ids = itertools.count(max((listener.id for listener in self._inherited), default=0) + 1)

    def export_state(self, state: UpgradeState) -> None:
        state.parts["listeners"] = {
            "from_systemd": self._from_systemd,
            "overflows": self._overflows.total(self._all),
            "empty_wakeups": self._empty_wakeups.highest,
            "listeners": [
                {
                    "id": listener.id,
                    "sockets": [state.keep(each.fileno()) for each in listener.sockets],
                    "file_inode": listener.file_inode,
                }
                for listener in self._serving
            ],
        }

    def begin_drain(self) -> None:
        for closing in self._closing.values():
            closing.cancel()
        for listener in self._all:
            self._close(listener)
        self._serving, self._closing = [], {}
        self._distributor.close()

    async def stop(self) -> None:
        self.begin_drain()

"""The component that keeps the listeners as the settings say."""

from __future__ import annotations

import asyncio
import contextlib
import itertools
import logging
import os
import pwd
import socket
from typing import TYPE_CHECKING

from pgherd._native import lib
from pgherd.base.systemd import activated_sockets
from pgherd.component import Change, Component, Handover
from pgherd.config import Settings
from pgherd.config.listen import ListenSettings
from pgherd.errors import PgherdError, SettingsError
from pgherd.ipc.process import Process
from pgherd.ipc.snapshot import Snapshot
from pgherd.listeners import counters
from pgherd.listeners.binding import open_listeners
from pgherd.listeners.distribution import Dealer
from pgherd.listeners.listener import Listener
from pgherd.listeners.strategy import check_plugin, choose_strategy
from pgherd.model import AcceptStats, ListenStats

if TYPE_CHECKING:
    from pgherd.supervisor.wiring import Supervisor

log = logging.getLogger("pgherd.listen")

REVIEW_SECONDS = 1.0
HANDSHAKE_SECONDS = 0.1  # how long an address that is given up waits for the handshakes in flight
ADDRESS_KEYS = ("host", "port", "socket_dir")


def _moved_keys(old: ListenSettings, new: ListenSettings) -> list[str]:
    return [key for key in ADDRESS_KEYS if getattr(old, key) != getattr(new, key)]


class Listeners(Component):
    def __init__(self, supervisor: Supervisor) -> None:
        super().__init__(supervisor)
        self.strategy = ""  # in use
        self.port = 0
        self.addresses: list[str] = []
        self._serving: list[Listener] = []
        self._closing: dict[Listener, asyncio.Task[None]] = {}
        self._ids = itertools.count(1)
        self._from_systemd = False
        self._dealer = Dealer()
        self._overflows = counters.Overflows()
        self._empty_wakeups = counters.EmptyWakeups()
        self._wanted_workers = 0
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
            if inherited := self._inherit():
                return inherited
        elif not (moved := _moved_keys(old.listen, new.listen)):
            return self._serving
        elif self._from_systemd:
            raise SettingsError.at(f"listen.{moved[0]}", "is set by systemd's socket unit: change it there")
        reusable = [*self._serving, *(listener for listener in self._closing if not listener.address.is_unix)]
        return await open_listeners(new.listen, self.port, reusable, self._ids)

    def _inherit(self) -> list[Listener]:
        """The sockets of the supervisor before an upgrade, or else those of systemd."""
        if self.supervisor.inherited is None:
            try:
                activated = activated_sockets()
            except OSError as error:
                raise PgherdError(str(error)) from None
            self._from_systemd = bool(activated)
            return [Listener(next(self._ids), [each]) for each in activated]
        state = self.supervisor.inherited.state["listeners"]
        self._from_systemd = state["from_systemd"]
        self._empty_wakeups.highest = state.get("empty_wakeups", 0)
        listeners = []
        for entry in state["listeners"]:
            sockets = [socket.socket(fileno=fd) for fd in entry["sockets"]]
            for each in sockets:
                each.set_inheritable(False)
                each.setblocking(False)
            listeners.append(Listener(next(self._ids), sockets, entry["file_inode"]))
        return listeners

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
                self._closing[listener] = self.supervisor.run_task(self._close_when_empty(listener))
        if old is not None and listeners != self._serving:
            log.info("now listening on %s", ", ".join(str(listener.address) for listener in listeners))
        self._serving = listeners
        self.addresses = [str(listener.address) for listener in listeners]
        self.port = next(filter(None, (listener.address.port for listener in listeners)), 0)
        self.port = self.port or listeners[0].address.port_in_name
        if old is None:
            inherited = self.supervisor.inherited
            self._overflows.begin_at(inherited.state["listeners"]["overflows"] if inherited else 0, listeners)
        if old is None or old.listen.backlog != new.listen.backlog:
            counters.warn_if_clamped(new.listen)
        if new.spare.strategy == "static" and self.supervisor.spare_strategy is None:
            self._wanted_workers = new.workers.max
        self.strategy = choose_strategy(new, self._wanted_workers, self.strategy)
        self._deal_and_steer(everyone=True)

    async def _close_when_empty(self, listener: Listener) -> None:
        await asyncio.sleep(HANDSHAKE_SECONDS)
        listener.stop_queueing()
        while listener.queued() or self.supervisor.reconfiguration.lock.locked():
            await asyncio.sleep(HANDSHAKE_SECONDS)
        del self._closing[listener]
        self._close(listener)

    def _close(self, listener: Listener) -> None:
        self._overflows.dropped_by_closed_listeners += listener.dropped()
        self._dealer.withdraw(listener)
        listener.close()

    def _deal_and_steer(self, *, everyone: bool = False) -> None:
        self._steering_due = None
        slots: frozenset[int] = frozenset()
        if self.strategy == "reuseport":
            slots = frozenset(worker.slot for worker in self.supervisor.workers.active)
            everyone |= self._dealer.grow_groups(
                self._serving, max(slots, default=0), self.supervisor.settings.listen
            )
        for process in self.supervisor.children if everyone else ():
            self._dealer.deal(process, self._all)
        for listener in self._serving:
            self._dealer.steer(listener, slots)

    def workers_changed(self, wanted: int | None = None) -> None:
        """Some have come or been told to go, or there are to be `wanted` of them."""
        if self.strategy == "reuseport" and self._steering_due is None:
            self._steering_due = asyncio.get_running_loop().call_soon(self._deal_and_steer)
        if wanted is None:
            return
        self._wanted_workers = wanted
        strategy = choose_strategy(self.supervisor.settings, wanted, self.strategy)
        if strategy != self.strategy:
            log.debug("with %d workers, accept.strategy auto is now %s", wanted, strategy)
            self.strategy = strategy
            self.supervisor.publish()

    def defer_accepts(self, wanted: bool) -> None:
        for listener in () if self._from_systemd else self._serving:  # its unit may have its own wishes
            listener.defer_accepts(wanted)

    def give_to(self, user: str) -> None:
        """Before root is dropped. If that cannot be done, dropping it fails too, and says why."""
        with contextlib.suppress(KeyError, OSError, OverflowError):
            uid = int(user) if user.isdecimal() else pwd.getpwnam(user).pw_uid
            for listener in () if self._from_systemd else self._serving:
                listener.give_to(uid)

    async def start(self) -> None:
        self.supervisor.run_task(self._review())

    async def _review(self) -> None:
        while True:
            await asyncio.sleep(REVIEW_SECONDS)
            self._overflows.report(self._all, self.supervisor.settings.listen)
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
        self._dealer.deal(process, self._all)
        self.workers_changed()

    def process_ended(self, process: Process) -> None:
        self._dealer.forget(process)
        self.workers_changed()

    def queued(self) -> int:
        return sum(listener.queued() for listener in self._all)

    def listen_stats(self) -> ListenStats:
        return ListenStats(
            backlog=counters.effective_backlog(self.supervisor.settings.listen),
            queued=self.queued(),
            overflows=self._overflows.total(self._all),
        )

    def accept_stats(self) -> AcceptStats:
        board, settings = self.supervisor.board, self.supervisor.settings
        totals = board.totals()
        herd_slot_limit = 0
        if self.strategy == "herd" or self.strategy in settings.accept.plugins:
            herd_slot_limit = max((worker.slot for worker in self.supervisor.workers), default=0) + 1
        empty_wakeups = self._empty_wakeups.count(board, totals, herd_slot_limit)
        return AcceptStats(
            strategy=settings.accept.strategy,
            effective=self.strategy,
            accepted=totals.accept.accepted,
            wakeups=totals.accept.accepted + empty_wakeups,
            empty_wakeups=empty_wakeups,
        )

    def export_state(self, handover: Handover) -> None:
        handover.state["listeners"] = {
            "from_systemd": self._from_systemd,
            "overflows": self._overflows.total(self._all),
            "empty_wakeups": self._empty_wakeups.highest,
            "listeners": [
                {
                    "sockets": [handover.keep(each.fileno()) for each in listener.sockets],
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
        self._dealer.close()

    async def stop(self) -> None:
        self.begin_drain()

"""Gives each process the listening sockets that it should have, and steers connections to those that do."""

import contextlib
import logging
import socket
from collections.abc import Iterable, Sequence

from pgherd._native import ffi, lib
from pgherd.config.listen import ListenSettings
from pgherd.ipc.process import Process
from pgherd.listeners.listener import Listener
from pgherd.listeners.queues import queue_depth

log = logging.getLogger("pgherd.listen")

REFERRALS_ID = 0  # listeners count from 1


def take_back(process: Process, listener_id: int) -> None:
    process.send(lib.HERD_ORDER_DROP_LISTENER, ffi.new("struct herd_listener *", {"id": listener_id}))


class Distributor:
    def __init__(self) -> None:
        self._given: dict[Process, set[tuple[int, int]]] = {}  # a listener's id, and an index in its group
        self._steered: dict[Listener, frozenset[int]] = {}
        self._referrals: tuple[socket.socket, ...] = ()
        self._has_complained = False

    def _send(
        self, process: Process, key: tuple[int, int], role: int, sockets: Iterable[socket.socket]
    ) -> None:
        given = self._given.setdefault(process, set())
        if key not in given:
            given.add(key)
            body = ffi.new("struct herd_listener *", {"id": key[0], "role": role})
            process.send(lib.HERD_ORDER_LISTENER, body, fds=[each.fileno() for each in sockets])

    def give(self, process: Process, listeners: Sequence[Listener]) -> None:
        """Send what it lacks."""
        if process.is_inherited:
            return
        if not self._referrals and any(len(listener.sockets) > 1 for listener in listeners):
            self._referrals = socket.socketpair(socket.AF_UNIX, socket.SOCK_SEQPACKET | socket.SOCK_NONBLOCK)
        if self._referrals:
            self._send(process, (REFERRALS_ID, 0), lib.HERD_LISTENER_REFERRALS, self._referrals)
        for listener in listeners:
            self._send(process, (listener.id, 0), lib.HERD_LISTENER_SHARED, [listener.shared])
            members = range(1, len(listener.sockets))
            for index in members if process.is_keeper else members[process.slot - 1 : process.slot]:
                self._send(process, (listener.id, index), lib.HERD_LISTENER_MEMBER, [listener.sockets[index]])

    def grow_groups(self, listeners: Sequence[Listener], highest_slot: int, settings: ListenSettings) -> bool:
        """Returns whether any has new members."""
        before = sum(len(listener.sockets) for listener in listeners)
        try:
            for listener in listeners:
                if not listener.address.is_unix:
                    listener.grow_group(highest_slot, settings)
        except OSError as error:
            if not self._has_complained:
                log.warning(
                    "some workers get no SO_REUSEPORT socket (%s), and only take what others cannot",
                    error.strerror,
                )
            self._has_complained = True
        return sum(len(listener.sockets) for listener in listeners) > before

    def steer(self, listener: Listener, slots: frozenset[int]) -> None:
        slots = frozenset(slot for slot in slots if slot < len(listener.sockets))
        before = self._steered.get(listener)
        if slots == before:
            return
        try:
            listener.steer(slots)
        except OSError as error:
            log.warning("connections to %s cannot be steered, and some may wait: %s", listener.address, error)
        self._steered[listener] = slots
        for slot in (before or slots) - slots:
            self._refer(listener.sockets[slot])

    def _refer(self, member: socket.socket) -> None:
        """Sooner than the watchdog would."""
        if self._referrals and queue_depth(member):
            with contextlib.suppress(OSError):
                socket.send_fds(self._referrals[1], [b"\0"], [member.fileno()])

    def withdraw(self, listener: Listener) -> None:
        self._steered.pop(listener, None)
        for process, given in self._given.items():
            given.difference_update([key for key in given if key[0] == listener.id])
            take_back(process, listener.id)

    def forget(self, process: Process) -> None:
        self._given.pop(process, None)

    def close(self) -> None:
        """Referrals that nobody has read would keep their sockets listening."""
        for process in self._given:
            take_back(process, REFERRALS_ID)
        for end in self._referrals:
            end.close()
        self._referrals = ()

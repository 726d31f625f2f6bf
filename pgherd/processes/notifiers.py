"""Start the notifier for the first listener, and give every worker a mailbox to it."""

from __future__ import annotations

import logging
import time
from collections.abc import Mapping

from pgherd._native import lib
from pgherd.component import Component, Handler
from pgherd.ipc.mailbox import mailbox_pair
from pgherd.ipc.process import Process, describe_status
from pgherd.ipc.records import Record
from pgherd.processes.backoff import Backoff
from pgherd.processes.children import Children
from pgherd.processes.workers import Workers

log = logging.getLogger(__name__)


class Notifiers(Component):
    """One that an upgrade has left serves on, if it shares our format, until it has no listeners."""

    def __init__(self, children: Children, workers: Workers) -> None:
        self._children = children
        self._workers = workers
        self._backoff = Backoff()
        self._feeds: dict[Process, bytes] = {}

    def handlers(self) -> Mapping[int, Handler]:
        return {lib.HERD_EVENT_NOTIFIER_WANTED: self._on_wanted, lib.HERD_EVENT_FEEDS: self._on_feeds}

    @property
    def all(self) -> list[Process]:
        in_slots = map(self._children.in_slot, range(lib.HERD_FIRST_NOTIFIER_SLOT, lib.HERD_SLOTS))
        return [process for process in in_slots if process is not None]

    @property
    def current(self) -> Process | None:
        return next((one for one in self.all if not one.formats_behind and one.mailbox.is_open), None)

    def _on_wanted(self, worker: Process, _record: Record) -> None:
        """A worker that gets no mailbox pins its listeners."""
        if not worker.is_worker or worker.formats_behind:
            return
        if (notifier := self.current) is not None:
            self._connect(worker, notifier)
            return
        slots = range(lib.HERD_FIRST_NOTIFIER_SLOT, lib.HERD_SLOTS)
        slot = next((slot for slot in slots if self._children.in_slot(slot) is None), None)
        if slot is None or self._children.fork_server is None or self._backoff.delay(time.monotonic()):
            return
        try:
            self._children.launch(slot)
        except OSError as error:
            log.error("the notifier could not be started: %s", error.strerror)

    def _connect(self, worker: Process, notifier: Process) -> None:
        try:
            workers_end, notifiers_end = mailbox_pair()
        except OSError as error:
            log.error("%s could not be connected to the notifier: %s", worker, error.strerror)
            return
        with workers_end, notifiers_end:
            notifier.send(lib.HERD_ORDER_WORKER, fds=[notifiers_end.fileno()])
            worker.send(lib.HERD_ORDER_NOTIFIER, fds=[workers_end.fileno()])

    def _on_feeds(self, notifier: Process, record: Record) -> None:
        if notifier.is_notifier and self._feeds.get(notifier, b"") != record.tail:
            self._feeds[notifier] = record.tail
            self._tell_keeper()

    def _tell_keeper(self) -> None:
        if (keeper := self._workers.keeper) is not None:
            keeper.send(lib.HERD_ORDER_FEEDS, tail=b"".join(self._feeds.values()))

    def process_started(self, process: Process) -> None:
        if process.is_keeper:
            self._tell_keeper()
        elif process.is_notifier:
            for worker in self._workers:
                if not worker.formats_behind:
                    self._connect(worker, process)
        elif (notifier := self.current) is not None:
            self._connect(process, notifier)

    def process_ended(self, process: Process) -> None:
        if not process.is_notifier:
            return
        if self._feeds.pop(process, None):
            self._tell_keeper()
        if process.has_crashed:
            self._backoff.note_death(process.started_at, time.monotonic(), had_started=process.is_ready)
            log.error("%s %s; its listeners are disconnected", process, describe_status(process.status))

    def ready(self) -> None:
        for notifier in self.all:
            if notifier.is_inherited:
                self._workers.retire(notifier, lib.HERD_RETIRE_IF_EMPTY)

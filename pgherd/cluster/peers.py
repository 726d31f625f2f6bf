"""Pass on cancel requests that a load balancer gave to the wrong pooler."""

from __future__ import annotations

import asyncio
import logging
import struct
from collections.abc import Mapping

from pgherd._native import lib
from pgherd.cluster.connect import describe
from pgherd.component import Component, CurrentSettings, Handler
from pgherd.config.cluster import split_peer
from pgherd.ipc.process import Process
from pgherd.ipc.records import Record
from pgherd.ipc.snapshot import Snapshot

log = logging.getLogger("pgherd.peers")

CANCEL_REQUEST_CODE = 80877102
INSTANCE_SHIFT = 23  # the number is the top 8 of a process id's 31 bits
MAX_IN_FLIGHT = 256
FORWARD_TIMEOUT = 5.0
# A request that comes back within this time is going round between wrongly numbered peers.
ECHO_SECONDS = 0.25


class Peers(Component):
    def __init__(self, settings: CurrentSettings) -> None:
        self._settings = settings
        self._in_flight: set[bytes] = set()
        self._unreachable: set[str] = set()

    def handlers(self) -> Mapping[int, Handler]:
        return {lib.HERD_EVENT_FOREIGN_CANCEL: self._on_foreign_cancel}

    def contribute(self, snapshot: Snapshot) -> None:
        snapshot.root.instance = self._settings().cluster.instance

    def _on_foreign_cancel(self, _: Process, record: Record) -> None:
        settings, pid, key = self._settings().cluster, record.token, bytes(record.tail)
        instance = pid >> INSTANCE_SHIFT
        peer = settings.peers.get(str(instance))
        if peer is None or instance == settings.instance or len(key) > lib.HERD_CANCEL_KEY_MAX:
            return
        request = struct.pack("!III", 12 + len(key), CANCEL_REQUEST_CODE, pid) + key
        if request not in self._in_flight and len(self._in_flight) < MAX_IN_FLIGHT:
            self._in_flight.add(request)
            self.run_task(self._forward(peer, request))

    async def _forward(self, peer: str, request: bytes) -> None:
        try:
            async with asyncio.timeout(FORWARD_TIMEOUT):
                await _deliver(peer, request)
            self._unreachable.discard(peer)
            await asyncio.sleep(ECHO_SECONDS)
        except (OSError, UnicodeError) as error:
            if peer not in self._unreachable:
                log.warning("cancel requests for %s are lost: %s; see cluster.peers", peer, describe(error))
            self._unreachable.add(peer)
        finally:
            self._in_flight.discard(request)


async def _deliver(peer: str, request: bytes) -> None:
    host, port = split_peer(peer)
    if host.startswith("/"):
        reader, writer = await asyncio.open_unix_connection(f"{host}/.s.PGSQL.{port}")
    else:
        reader, writer = await asyncio.open_connection(host, port)
    try:
        writer.write(request)
        await reader.read(1)  # the peer closes once it has acted
    finally:
        writer.close()

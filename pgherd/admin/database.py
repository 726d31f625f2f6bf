"""Serve the clients that workers have authenticated for the admin database."""

from __future__ import annotations

import asyncio
import logging
import socket
from typing import TYPE_CHECKING

from pgherd._native import lib
from pgherd.admin.commands import Commands
from pgherd.admin.protocol import Conversation
from pgherd.admin.tables import PGBOUNCER_VERSION
from pgherd.admin.view import View
from pgherd.component import Component
from pgherd.ipc.records import Record, read_name

if TYPE_CHECKING:
    from pgherd.ipc.process import Process
    from pgherd.supervisor.wiring import Supervisor

log = logging.getLogger("pgherd.admin")

_GREETING = {
    "server_version": f"{PGBOUNCER_VERSION}/bouncer",
    "server_encoding": "UTF8",
    "client_encoding": "UTF8",
    "DateStyle": "ISO",
    "TimeZone": "UTC",
    "integer_datetimes": "on",
    "standard_conforming_strings": "on",
}


class AdminDatabase(Component):
    def __init__(self, supervisor: Supervisor) -> None:
        super().__init__(supervisor)
        self._view = View(supervisor)
        self.conversations: set[Conversation] = set()

    async def start(self) -> None:
        self.supervisor.on(lib.HERD_EVENT_ADMIN_CLIENT, self._on_client)

    def begin_drain(self) -> None:
        self.dismiss("the pooler is shutting down")

    def dismiss(self, reason: str) -> None:
        for conversation in self.conversations:
            conversation.end("57P01", f"terminating connection because {reason}")

    def _on_client(self, _: Process, record: Record) -> None:
        names = record.read("struct herd_login_names")  # a field does not keep its struct alive
        user = read_name(names.user)
        if (fd := record.take_fd()) is not None:
            self.supervisor.run_task(self._serve(socket.socket(fileno=fd), user))

    async def _serve(self, stream: socket.socket, user: str) -> None:
        try:
            reader, writer = await asyncio.open_connection(sock=stream)
        except OSError:
            stream.close()
            return
        conversation = Conversation(reader, writer, Commands(self.supervisor, self._view, user).parse)
        limit = self.supervisor.settings.admin.max_clients
        if len(self.conversations) >= limit:
            conversation.end("53300", f"the admin database has {limit} clients already (admin.max_clients)")
            return
        self.conversations.add(conversation)
        try:
            await conversation.run(_GREETING)
        except Exception:
            # An operator's query must not take the pooler down with it.
            log.exception("a command of the admin database failed")
            conversation.end("XX000", "internal error: see pgherd's log")
        finally:
            self.conversations.discard(conversation)
            writer.close()

"""Serve the clients that workers have authenticated for the admin database."""

from __future__ import annotations

import asyncio
import logging
import socket
from collections.abc import Mapping
from functools import partial

from pgherd._native import lib
from pgherd.admin.commands import Commands, Reload
from pgherd.admin.protocol import Conversation
from pgherd.admin.tables import PGBOUNCER_VERSION
from pgherd.admin.view import View
from pgherd.cluster.routes import Routes
from pgherd.component import Component, CurrentSettings, Handler
from pgherd.control.actions import Actions
from pgherd.control.pauses import Pauses
from pgherd.ipc.process import Process
from pgherd.ipc.records import Record, read_name
from pgherd.observe.observer import Observer

log = logging.getLogger("pgherd.admin")

_STARTUP_PARAMETERS = {
    "server_version": f"{PGBOUNCER_VERSION}/bouncer",
    "server_encoding": "UTF8",
    "client_encoding": "UTF8",
    "DateStyle": "ISO",
    "TimeZone": "UTC",
    "integer_datetimes": "on",
    "standard_conforming_strings": "on",
}


class AdminDatabase(Component):
    def __init__(
        self,
        settings: CurrentSettings,
        observer: Observer,
        routes: Routes,
        pauses: Pauses,
        actions: Actions,
        reload: Reload,
    ) -> None:
        self.conversations: set[Conversation] = set()
        self._view = View(
            observer, settings, pauses.is_paused, actions.disabled, routes.serving, self.conversations
        )
        self._commands_of = partial(Commands, self._view, actions, reload)

    def handlers(self) -> Mapping[int, Handler]:
        return {lib.HERD_EVENT_ADMIN_CLIENT: self._on_client}

    def begin_drain(self) -> None:
        self.dismiss("the pooler is shutting down")

    def dismiss(self, reason: str) -> None:
        for conversation in self.conversations:
            conversation.end("57P01", f"terminating connection because {reason}")

    def _on_client(self, _: Process, record: Record) -> None:
        names = record.read("struct herd_login_names")  # a field does not keep its struct alive
        user = read_name(names.user)
        if (fd := record.take_fd()) is not None:
            self.run_task(self._serve(socket.socket(fileno=fd), user))

    async def _serve(self, stream: socket.socket, user: str) -> None:
        try:
            reader, writer = await asyncio.open_connection(sock=stream)
        except OSError:
            stream.close()
            return
        conversation = Conversation(reader, writer, self._commands_of(user).parse)
        limit = self._view.settings.admin.max_clients
        if len(self.conversations) >= limit:
            conversation.end("53300", f"the admin database has {limit} clients already (admin.max_clients)")
            return
        self.conversations.add(conversation)
        try:
            await conversation.run(_STARTUP_PARAMETERS)
        except Exception:
            # An operator's query must not take the pooler down with it.
            log.exception("a command of the admin database failed")
            conversation.end("XX000", "internal error: see pgherd's log")
        finally:
            self.conversations.discard(conversation)
            writer.close()

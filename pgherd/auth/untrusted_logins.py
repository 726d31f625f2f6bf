"""End the clients that got in on the word of a host added over REST, before they can reach a trusted one.

Such a host, and its URL, may name any secret for any user."""

from __future__ import annotations

from pgherd._native import lib
from pgherd.auth.component import Authentication
from pgherd.auth.login_data import LoginData
from pgherd.auth.secrets import NO_SECRET
from pgherd.cluster.routes import Routes
from pgherd.component import Change, Component, Publish
from pgherd.config import Settings
from pgherd.ipc.board import Board
from pgherd.ipc.board_rows import client_rows
from pgherd.ipc.snapshot import Snapshot
from pgherd.processes.workers import Workers


class UntrustedLogins(Component):
    """It contributes after the routes, to hold a database's clients back until they have been looked over."""

    def __init__(
        self, auth: Authentication, routes: Routes, board: Board, workers: Workers, publish: Publish
    ) -> None:
        self._auth = auth
        self._routes = routes
        self._board = board
        self._workers = workers
        self._publish = publish
        self._holds: list[set[str | None]] = []  # of database names; None stands for all others

    async def prepare(self, old: Settings | None, new: Settings, change: Change) -> None:
        if old is None:
            return
        routes, data = self._routes, self._auth.prepared
        held: set[str | None] = set()

        def hold() -> None:
            held.update(
                name
                for name in {None, *old.databases, *new.databases}
                if routes.is_trusted(new.cluster_of(name)) and not routes.is_trusted(old.cluster_of(name))
            )
            self._holds.append(held)

        def release() -> None:
            self._holds.remove(held)
            if held:
                self._disconnect(held, {*old.databases, *new.databases}, data)
                self._publish()

        change.on_commit(hold)
        change.on_applied(release)

    def contribute(self, snapshot: Snapshot) -> None:
        for name in {name for held in self._holds for name in held}:
            snapshot.database(name).backends.count = 0

    def _disconnect(self, held: set[str | None], named: set[str], data: LoginData) -> None:
        # Such a host may have put a listed user in a group whose rule asks for no secret.
        has_group_rules = any(rule.needs_catalog for rule in data.rules)
        for client in client_rows(self._board.handle)[:]:
            is_held = (client.database if client.database in named else None) in held
            is_listed = not has_group_rules and data.accounts.value.get(client.user, NO_SECRET) != NO_SECRET
            if is_held and not is_listed and (worker := self._workers.with_pid(client.worker)):
                worker.send_token(lib.HERD_ORDER_DISCONNECT, client.id)

"""Keep the login settings current, and answer the workers' questions (pgherd/records_login.h)."""

from __future__ import annotations

import asyncio
import logging
import os
import pwd
import ssl
import time
from collections import ChainMap
from collections.abc import Collection, Mapping
from typing import Any

from pgherd._native import ffi, lib
from pgherd.auth.key_cache import KeyCache
from pgherd.auth.login_data import LoginData, is_foreign, realm_id, realm_name
from pgherd.auth.login_snapshot import write_login
from pgherd.auth.lookup import UNAVAILABLE, RoleLookup, Subject
from pgherd.auth.mock_scram import USUAL_SHAPE, ScramSample, Shape
from pgherd.auth.removed_users import warn_of_removed
from pgherd.auth.roles import Role
from pgherd.auth.secrets import NO_SECRET, SecretReader
from pgherd.auth.server_passwords import ServerPasswords
from pgherd.base.saslprep import saslprep
from pgherd.base.waiting import wait_for_event
from pgherd.cluster.connect import Login, tls_of_url
from pgherd.cluster.routes import Routes
from pgherd.cluster.stale_pools import StalePools
from pgherd.component import Change, Component, CurrentSettings, Handler, Publish, UpgradeState
from pgherd.config import Backend, Settings
from pgherd.config.base import nanoseconds
from pgherd.config.databases import RESERVED_DATABASES
from pgherd.ipc.board import Board
from pgherd.ipc.board_rows import read_pools
from pgherd.ipc.process import Process
from pgherd.ipc.records import TOKEN, Record, name_bytes, read_name
from pgherd.ipc.snapshot import Snapshot
from pgherd.model import Finding

log = logging.getLogger(__name__)

WATCH_SECONDS = 0.25
RESHAPE_SECONDS = 1.0
MAX_ROLE_AGE_SECONDS = 2.0  # as for the rest of what the catalog says about a login
REMOVAL_TIMEOUT_SECONDS = 1.0


def _lookup_terms(settings: Settings | None) -> object:
    if settings is None:
        return None
    databases = [
        (name, one.has_own_lookups and (one.auth_query, one.auth_user, one.auth_dbname, one.dbname))
        for name, one in settings.databases.items()
    ]
    return settings.auth, settings.all_urls(), databases


class Authentication(Component):
    def __init__(
        self,
        settings: CurrentSettings,
        board: Board,
        routes: Routes,
        stale_pools: StalePools,
        publish: Publish,
        server_password: Any,
    ) -> None:
        """`server_password` is a host program's callable, or None."""
        self._settings = settings
        self._board = board
        self._routes = routes
        self._stale_pools = stale_pools
        self._publish = publish
        self._reader = SecretReader(os.urandom(32))
        self._key_cache = KeyCache()
        self._data: LoginData | None = None
        self.prepared: LoginData  # the newest, which may not be in force
        self._passwords = ServerPasswords(
            settings, server_password, self._last_server_password, self.run_task
        )
        self._lookups: dict[str, RoleLookup] = {}
        self._terms_since_ns = 0
        self._samples: dict[str, ScramSample] = {}  # by realm
        self._shape = USUAL_SHAPE
        self._reshaping: asyncio.Task[None] | None = None
        self._watcher: asyncio.Task[None] | None = None
        self._fetches: set[asyncio.Task[None]] = set()
        routes.hooks.find_logins = self._own_logins
        routes.hooks.find_tls = self._tls_toward

    async def prepare(self, old: Settings | None, new: Settings, change: Change) -> None:
        earlier = None if change.is_reload else self._data
        data = await asyncio.to_thread(LoginData, new, self._reader, earlier)
        self.prepared = data
        if old is not None and self._data is not None:
            removed = (old.users.keys() - new.users.keys()) | (
                self._data.accounts.value.keys() - data.accounts.value.keys()
            )
            change.warnings += await warn_of_removed(removed, data, self._roles_of)
        shape = await self._shape_for(data)
        change.on_commit(lambda: self._adopt(data, shape))
        if _lookup_terms(old) != _lookup_terms(new):
            change.on_commit(self._forget_lookups)
            change.on_applied(self._check_access)
        if old is not None:
            change.on_commit(lambda: self._carry_keys(old, new, replace=True))
            # Until the workers have the new settings, they let clients into the old realm.
            change.on_applied(lambda: self._carry_keys(old, new, replace=False))

    def run_commands_as(self, account: pwd.struct_passwd) -> None:
        self._passwords.shell.account = account

    async def _roles_of(self, user: str) -> list[Role]:
        answers: list[Role] = []
        realms, is_complete = self._data.realms if self._data else {}, asyncio.Event()

        def take(role: Role) -> None:
            answers.append(role)
            if len(answers) == len(realms):
                is_complete.set()

        for realm in realms:
            self._lookup(realm).find(Subject(user, "", needs_secret=False), take, time.monotonic_ns())
        await wait_for_event(is_complete, REMOVAL_TIMEOUT_SECONDS)
        return answers + [UNAVAILABLE] * (len(realms) - len(answers))

    def find_role(self, database: str, subject: Subject) -> asyncio.Future[Role | None]:
        """What a database's cluster says of a user, or None if it cannot be asked."""
        settings = self._settings()
        found: asyncio.Future[Role | None] = asyncio.get_running_loop().create_future()

        def take(role: Role) -> None:
            if not found.cancelled():
                found.set_result(role if role.read_ns else None)

        since_ns = time.monotonic_ns() - nanoseconds(min(settings.auth.cache_ttl, MAX_ROLE_AGE_SECONDS))
        self._lookup(realm_name(settings, database)).find(subject, take, since_ns)
        return found

    def listed_users(self, database: str) -> Collection[str]:
        """With the user of the backend URL."""
        data = self._data or self.prepared
        return ChainMap(data.accounts.value, {data.settings.cluster_of(database)[0].user: NO_SECRET})

    def _carry_keys(self, old: Settings, new: Settings, *, replace: bool) -> None:
        """A database that gains or loses backends of its own changes realm, and its clients stay."""
        moves = {
            database: (realm_name(old, database), realm_name(new, database))
            for database in {*old.databases, *new.databases}
            if realm_name(old, database) != realm_name(new, database)
        }
        if not moves:
            return
        for pool, reading in read_pools(self._board.handle, 0).items():
            if pool.database in moves and reading.gauges["clients"]:
                source, target = moves[pool.database]
                # The common realm's keys are in use. Any in a new one are left from an earlier time.
                self._key_cache.carry_keys(
                    name_bytes(pool.user),
                    realm_id(old, source),
                    realm_id(new, target),
                    replace=replace and bool(target),
                )

    def _forget_lookups(self) -> None:
        self._terms_since_ns = time.monotonic_ns()
        self._key_cache.forget_acceptances()
        while self._lookups:
            self._lookups.popitem()[1].retire()

    async def _shape_for(self, data: LoginData) -> Shape:
        samples = [sample for realm, sample in sorted(self._samples.items()) if realm in data.realms]
        return await asyncio.to_thread(data.shape_with, samples)

    async def _review_shape(self) -> None:
        if self._data is not None and (shape := await self._shape_for(self._data)) != self._shape:
            self._shape = shape
            await self._publish()

    async def _take_sample(self, realm: str, sample: ScramSample) -> None:
        if sample != self._samples.get(realm) and not is_foreign(self._settings(), realm):
            self._samples[realm] = sample
            self._reshaping = self.run_task(self._review_shape())
        if self._reshaping is not None:
            # A look-up waits for it, but must not be lost to the time that many plain passwords take.
            await asyncio.wait([self._reshaping], timeout=RESHAPE_SECONDS)

    def _adopt(self, data: LoginData, shape: Shape) -> None:
        self._data, self._shape = data, shape
        self._passwords.stop_outdated_commands()
        if self._watcher is None or self._watcher.done():
            self._watcher = self.run_task(self._watch())

    async def _watch(self) -> None:
        while self._data is not None and self._data.watched:
            await asyncio.sleep(WATCH_SECONDS)
            data, listed = self._data, self._data.accounts.value.keys()
            if await asyncio.to_thread(data.refresh):
                await self._review_shape()
                self._publish()
                self._routes.recheck_refusers()
                for warning in await warn_of_removed(
                    listed - data.accounts.value.keys(), data, self._roles_of
                ):
                    log.warning("%s", warning)

    def _check_access(self) -> None:
        if self._data is not None and self._data.looks_up_secrets:
            for realm, backend in self._data.realms.items():
                self.run_task(self._lookup(realm).check_access(backend.user))

    def handlers(self) -> Mapping[int, Handler]:
        return {
            lib.HERD_LOGIN_ASK_ROLE: self._on_role_question,
            lib.HERD_LOGIN_ASK_KEYS: self._key_cache.give_keys,
            lib.HERD_LOGIN_ASK_PREPARED: self._on_preparation_question,
            lib.HERD_LOGIN_ASK_PASSWORD: self._on_password_question,
            lib.HERD_LOGIN_KEYS_PROVED: self._key_cache.take_keys,
            lib.HERD_LOGIN_KEYS_OFFERED: self._key_cache.take_keys,
            lib.HERD_LOGIN_PASSWORD_ACCEPTED: self._on_password_accepted,
        }

    def contribute(self, snapshot: Snapshot) -> None:
        if self._data is not None:
            write_login(
                snapshot,
                self._data,
                asks_for_passwords=self._passwords.has_source,
                lookup_terms=self._terms_since_ns,
                checks_roles=True,
                shape=self._shape,
            )

    def import_state(self, parts: Mapping[str, Any]) -> None:
        self._reader = SecretReader(bytes.fromhex(parts["secrets"]["mock_key"]))
        self._key_cache.restore(parts["secrets"]["keys"])

    def export_state(self, state: UpgradeState) -> None:
        state.parts["secrets"] = {"mock_key": self._reader.mock_key.hex(), "keys": self._key_cache.export()}

    @property
    def is_busy(self) -> bool:
        return bool(self._fetches) or any(lookup.is_busy for lookup in self._lookups.values())

    def reconnect(self, database: str | None) -> None:
        for realm, lookup in self._lookups.items():
            if database is None or realm == realm_name(self._settings(), database):
                lookup.reconnect()

    def findings(self) -> list[Finding]:
        return [
            Finding(
                code="lookups_fail",
                severity="warning",
                subject=realm or "backends",
                summary=f"Only listed users can be sure to log in: {lookup.trouble}.",
                remedy="Mend the URL's credentials or auth.query. Where secrets are hidden, use passthrough.",
                setting="auth.lookup",
            )
            for realm, lookup in self._lookups.items()
            if lookup.trouble
        ]

    def _last_server_password(self, user: str) -> str | None:
        watched = self._data.server_passwords.get(user) if self._data else None
        return watched.value if watched else None

    async def _own_logins(self, backend: Backend) -> list[Login]:
        data = self._data if self._data and backend in self._data.server_tls else self.prepared
        return await self._passwords.fill_in(backend, data.own_logins(backend))

    def _tls_toward(self, backend: Backend) -> ssl.SSLContext:
        """The files are read here only for a backend that is not in force yet."""
        watched = self._data.server_tls.get(backend) if self._data else None
        return watched.value.context_toward(backend) if watched else tls_of_url(backend)

    def _lookup(self, realm: str) -> RoleLookup:
        if realm not in self._lookups:
            self._lookups[realm] = RoleLookup(
                realm,
                self._settings(),
                self._routes,
                self._stale_pools,
                self._reader,
                self._take_sample,
                self.run_task,
                self._publish,
            )
        return self._lookups[realm]

    def _realm_id(self, names: Any) -> int:
        settings = self._settings()
        return realm_id(settings, realm_name(settings, read_name(names.database)))

    def _on_role_question(self, worker: Process, record: Record) -> None:
        question = record.read("struct herd_role_question")
        names, settings = question.names, self._settings()

        def send(fields: dict[str, Any]) -> None:
            worker.send(
                lib.HERD_LOGIN_ROLE, ffi.new("struct herd_role *", {"ticket": question.ticket} | fields)
            )

        def send_role(role: Role) -> None:
            send(role.fields())

        user, database = read_name(names.user), read_name(names.database)
        if question.passthrough:
            send(self._key_cache.recall_acceptance(self._realm_id(names), names))
            return
        listed = settings.databases.get(database)
        dbname = "" if database in RESERVED_DATABASES else (listed and listed.dbname) or database
        needs_role = not dbname or settings.server_session(database).server_user in (None, user)
        subject = Subject(user, dbname, needs_secret=not question.needs_no_secret, needs_role=needs_role)
        self._lookup(realm_name(settings, database)).find(subject, send_role, question.since_ns)

    def _on_password_accepted(self, _: Process, record: Record) -> None:
        accepted = record.read("struct herd_accepted_password")
        latest_ns = time.monotonic_ns() + nanoseconds(self._settings().auth.cache_ttl)
        self._key_cache.note_acceptance(
            self._realm_id(accepted.names),
            accepted.names,
            min(accepted.expires_ns, latest_ns),
            bytes(accepted.password_digest),
        )

    def _on_preparation_question(self, worker: Process, record: Record) -> None:
        prepared = saslprep(record.tail[: lib.HERD_PASSWORD_MAX])
        worker.send(lib.HERD_LOGIN_PASSWORD, TOKEN.pack(record.token), prepared[: lib.HERD_PASSWORD_MAX])

    def _on_password_question(self, worker: Process, record: Record) -> None:
        fetch = self.run_task(self._send_password(worker, record.read("struct herd_password_question")))
        self._fetches.add(fetch)
        fetch.add_done_callback(self._fetches.discard)

    async def _send_password(self, worker: Process, question: Any) -> None:
        password = None
        for backend in self._settings().all_backends():
            if backend.id == question.backend_id:
                user = read_name(question.user)
                password = await self._passwords.find(backend, user, afresh=bool(question.refused))
        tail = (password or "").encode(errors="surrogateescape")
        worker.send(lib.HERD_LOGIN_PASSWORD, TOKEN.pack(question.ticket), tail)

"""Keep the login settings current, and answer the workers' questions (pgherd/records_login.h)."""

from __future__ import annotations

import asyncio
import logging
import os
import ssl
import time
from typing import TYPE_CHECKING, Any

from pgherd._native import ffi, lib
from pgherd.auth.key_cache import Vault
from pgherd.auth.login_data import Material, is_foreign, realm_id, realm_name
from pgherd.auth.login_snapshot import write_login
from pgherd.auth.lookup import UNAVAILABLE, Directory, Subject
from pgherd.auth.mock_scram import USUAL_SHAPE, Census, Shape
from pgherd.auth.removed_users import warn_of_removed
from pgherd.auth.roles import Role
from pgherd.auth.secrets import SecretReader
from pgherd.auth.server_passwords import ServerPasswords
from pgherd.base.saslprep import saslprep
from pgherd.base.waiting import wait_for_event
from pgherd.cluster.connect import Login, tls_of_url
from pgherd.component import Change, Component, Handover
from pgherd.config import Backend, Settings
from pgherd.config.base import nanoseconds
from pgherd.config.databases import RESERVED_DATABASES
from pgherd.ipc.board_rows import read_pools
from pgherd.ipc.records import TOKEN, Record, name_bytes, read_name
from pgherd.model import Finding

if TYPE_CHECKING:
    from pgherd.ipc.process import Process
    from pgherd.ipc.snapshot import Snapshot
    from pgherd.supervisor.wiring import Supervisor

log = logging.getLogger(__name__)

WATCH_SECONDS = 0.25
RESHAPE_SECONDS = 1.0
REMOVAL_PATIENCE_SECONDS = 1.0


def _lookup_terms(settings: Settings | None) -> object:
    return settings and (settings.auth, settings.all_urls(), list(settings.databases))


class Secrets(Component):
    def __init__(self, supervisor: Supervisor) -> None:
        super().__init__(supervisor)
        inherited = supervisor.inherited.state.get("secrets", {}) if supervisor.inherited else {}
        self._reader = SecretReader(bytes.fromhex(inherited.get("mock_key", "")) or os.urandom(32))
        self._vault = Vault()
        self._vault.restore(inherited.get("keys", []))
        self._material: Material | None = None
        self.prepared: Material  # the newest, which may not be in force
        self._passwords = ServerPasswords(supervisor, self._last_server_password)
        self._directories: dict[str, Directory] = {}
        self._terms_since_ns = 0
        self._censuses: dict[str, Census] = {}  # by realm
        self._shape = USUAL_SHAPE
        self._reshaping: asyncio.Task[None] | None = None
        self._watcher: asyncio.Task[None] | None = None
        self._fetches: set[asyncio.Task[None]] = set()
        supervisor.routes.hooks.find_logins = self._own_logins
        supervisor.routes.hooks.find_tls = self._tls_toward

    async def prepare(self, old: Settings | None, new: Settings, change: Change) -> None:
        earlier = None if change.is_reload else self._material
        material = await asyncio.to_thread(Material, new, self._reader, earlier)
        self.prepared = material
        if old is not None and self._material is not None:
            removed = (old.users.keys() - new.users.keys()) | (
                self._material.accounts.value.keys() - material.accounts.value.keys()
            )
            change.warnings += await warn_of_removed(removed, material, self._roles_of)
        shape = await self._shape_for(material)
        change.on_commit(lambda: self._adopt(material, shape))
        if _lookup_terms(old) != _lookup_terms(new):
            change.on_commit(self._forget_lookups)
            change.on_applied(self._check_access)
        if old is not None:
            change.on_commit(lambda: self._carry_keys(old, new, replace=True))
            # Until the workers have the new settings, they let clients into the old realm.
            change.on_applied(lambda: self._carry_keys(old, new, replace=False))

    async def _roles_of(self, user: str) -> list[Role]:
        answers: list[Role] = []
        realms, is_complete = self._material.realms if self._material else {}, asyncio.Event()

        def take(role: Role) -> None:
            answers.append(role)
            if len(answers) == len(realms):
                is_complete.set()

        for realm in realms:
            self._directory(realm).find(Subject(user, "", needs_secret=False), take, time.monotonic_ns())
        await wait_for_event(is_complete, REMOVAL_PATIENCE_SECONDS)
        return answers + [UNAVAILABLE] * (len(realms) - len(answers))

    def _carry_keys(self, old: Settings, new: Settings, *, replace: bool) -> None:
        """A database that gains or loses backends of its own changes realm, and its clients stay."""
        moves = {
            database: (realm_name(old, database), realm_name(new, database))
            for database in {*old.databases, *new.databases}
            if realm_name(old, database) != realm_name(new, database)
        }
        if not moves:
            return
        for pool, reading in read_pools(self.supervisor.board.handle, 0).items():
            if pool.database in moves and reading.gauges["clients"]:
                source, target = moves[pool.database]
                # The common realm's keys are in use. Any in a new one are left from an earlier time.
                self._vault.carry_keys(
                    name_bytes(pool.user),
                    realm_id(old, source),
                    realm_id(new, target),
                    replace=replace and bool(target),
                )

    def _forget_lookups(self) -> None:
        self._terms_since_ns = time.monotonic_ns()
        self._vault.forget_acceptances()
        while self._directories:
            self._directories.popitem()[1].retire()

    async def _shape_for(self, material: Material) -> Shape:
        censuses = [census for realm, census in sorted(self._censuses.items()) if realm in material.realms]
        return await asyncio.to_thread(material.shape_with, censuses)

    async def _review_shape(self) -> None:
        if self._material is not None and (shape := await self._shape_for(self._material)) != self._shape:
            self._shape = shape
            await self.supervisor.publish()

    async def _take_census(self, realm: str, census: Census) -> None:
        if census != self._censuses.get(realm) and not is_foreign(self.supervisor.settings, realm):
            self._censuses[realm] = census
            self._reshaping = self.supervisor.run_task(self._review_shape())
        if self._reshaping is not None:
            # A look-up waits for it, but must not be lost to the time that many plain passwords take.
            await asyncio.wait([self._reshaping], timeout=RESHAPE_SECONDS)

    def _adopt(self, material: Material, shape: Shape) -> None:
        self._material, self._shape = material, shape
        if self._watcher is None or self._watcher.done():
            self._watcher = self.supervisor.run_task(self._watch())

    async def _watch(self) -> None:
        while self._material is not None and self._material.watched:
            await asyncio.sleep(WATCH_SECONDS)
            material, listed = self._material, self._material.accounts.value.keys()
            if await asyncio.to_thread(material.refresh):
                await self._review_shape()
                self.supervisor.publish()
                self.supervisor.routes.recheck_refusers()
                for warning in await warn_of_removed(
                    listed - material.accounts.value.keys(), material, self._roles_of
                ):
                    log.warning("%s", warning)

    def _check_access(self) -> None:
        if self._material is not None and self._material.looks_up_secrets:
            for realm, backend in self._material.realms.items():
                self.supervisor.run_task(self._directory(realm).check_access(backend.user))

    async def start(self) -> None:
        self.supervisor.on(lib.HERD_LOGIN_ASK_ROLE, self._on_role_question)
        self.supervisor.on(lib.HERD_LOGIN_ASK_KEYS, self._vault.give_keys)
        self.supervisor.on(lib.HERD_LOGIN_ASK_PREPARED, self._on_preparation_question)
        self.supervisor.on(lib.HERD_LOGIN_ASK_PASSWORD, self._on_password_question)
        self.supervisor.on(lib.HERD_LOGIN_KEYS_PROVED, self._vault.take_keys)
        self.supervisor.on(lib.HERD_LOGIN_KEYS_OFFERED, self._vault.take_keys)
        self.supervisor.on(lib.HERD_LOGIN_PASSWORD_ACCEPTED, self._on_password_accepted)

    def contribute(self, snapshot: Snapshot) -> None:
        if self._material is not None:
            has_source = self.supervisor.server_password is not None
            write_login(
                snapshot,
                self._material,
                asks_for_passwords=has_source,
                lookup_terms=self._terms_since_ns,
                checks_roles=True,
                shape=self._shape,
            )

    def export_state(self, handover: Handover) -> None:
        handover.state["secrets"] = {"mock_key": self._reader.mock_key.hex(), "keys": self._vault.export()}

    @property
    def is_busy(self) -> bool:
        return bool(self._fetches) or any(directory.is_busy for directory in self._directories.values())

    def reconnect(self, database: str | None) -> None:
        for realm, directory in self._directories.items():
            if database is None or realm == realm_name(self.supervisor.settings, database):
                directory.reconnect()

    def findings(self) -> list[Finding]:
        return [
            Finding(
                code="lookups_fail",
                severity="warning",
                subject=realm or "backends",
                summary=f"Only listed users can be sure to log in: {directory.trouble}.",
                remedy="Mend the URL's credentials or auth.query. Where secrets are hidden, use passthrough.",
                setting="auth.lookup",
            )
            for realm, directory in self._directories.items()
            if directory.trouble
        ]

    def _last_server_password(self, user: str) -> str | None:
        watched = self._material.server_passwords.get(user) if self._material else None
        return watched.value if watched else None

    async def _own_logins(self, backend: Backend) -> list[Login]:
        material = (
            self._material if self._material and backend in self._material.server_tls else self.prepared
        )
        logins = material.own_logins(backend)
        passwords = [await self._passwords.find(backend, login.user) for login in logins]
        return [
            Login(login.user, new) if new else login for login, new in zip(logins, passwords, strict=True)
        ]

    def _tls_toward(self, backend: Backend) -> ssl.SSLContext:
        """The files are read here only for a backend that is not in force yet."""
        watched = self._material.server_tls.get(backend) if self._material else None
        return watched.value.context_toward(backend) if watched else tls_of_url(backend)

    def _directory(self, realm: str) -> Directory:
        if realm not in self._directories:
            self._directories[realm] = Directory(self.supervisor, realm, self._reader, self._take_census)
        return self._directories[realm]

    def _realm_id(self, names: Any) -> int:
        settings = self.supervisor.settings
        return realm_id(settings, realm_name(settings, read_name(names.database)))

    def _on_role_question(self, worker: Process, record: Record) -> None:
        question = record.read("struct herd_role_question")
        names, settings = question.names, self.supervisor.settings

        def send(fields: dict[str, Any]) -> None:
            worker.send(
                lib.HERD_LOGIN_ROLE, ffi.new("struct herd_role *", {"ticket": question.ticket} | fields)
            )

        def send_role(role: Role) -> None:
            send(role.fields())

        user, database = read_name(names.user), read_name(names.database)
        if question.passthrough:
            send(self._vault.recall_acceptance(self._realm_id(names), names))
            return
        listed = settings.databases.get(database)
        dbname = "" if database in RESERVED_DATABASES else (listed and listed.dbname) or database
        subject = Subject(user, dbname, needs_secret=not question.needs_no_secret)
        self._directory(realm_name(settings, database)).find(subject, send_role, question.since_ns)

    def _on_password_accepted(self, _: Process, record: Record) -> None:
        accepted = record.read("struct herd_accepted_password")
        latest_ns = time.monotonic_ns() + nanoseconds(self.supervisor.settings.auth.cache_ttl)
        self._vault.note_acceptance(
            self._realm_id(accepted.names),
            accepted.names,
            min(accepted.expires_ns, latest_ns),
            bytes(accepted.password_digest),
        )

    def _on_preparation_question(self, worker: Process, record: Record) -> None:
        prepared = saslprep(record.tail[: lib.HERD_PASSWORD_MAX])
        worker.send(lib.HERD_LOGIN_PASSWORD, TOKEN.pack(record.token), prepared[: lib.HERD_PASSWORD_MAX])

    def _on_password_question(self, worker: Process, record: Record) -> None:
        fetch = self.supervisor.run_task(
            self._send_password(worker, record.read("struct herd_password_question"))
        )
        self._fetches.add(fetch)
        fetch.add_done_callback(self._fetches.discard)

    async def _send_password(self, worker: Process, question: Any) -> None:
        password = None
        for backend in self.supervisor.settings.all_backends():
            if backend.id == question.backend_id:
                user = read_name(question.user)
                password = await self._passwords.find(backend, user, afresh=bool(question.refused))
        tail = (password or "").encode(errors="surrogateescape")
        worker.send(lib.HERD_LOGIN_PASSWORD, TOKEN.pack(question.ticket), tail)

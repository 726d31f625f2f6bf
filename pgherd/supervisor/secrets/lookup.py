"""Look roles up on the servers of one realm, one at a time on one connection."""

from __future__ import annotations

import asyncio
import logging
import time
from collections import deque
from collections.abc import Callable
from dataclasses import dataclass
from typing import TYPE_CHECKING

import asyncpg

from pgherd._native import lib
from pgherd.cluster.dial import FAILURES, describe
from pgherd.config.base import nanoseconds
from pgherd.supervisor.secrets.lookup_line import QUERY_TIMEOUT_SECONDS, LookupLine
from pgherd.supervisor.secrets.memory import Memory
from pgherd.supervisor.secrets.stored import NO_SECRET, SecretReader, StoredSecret
from pgherd.waiting import wait_for_event

if TYPE_CHECKING:
    from pgherd.supervisor.core import Supervisor

log = logging.getLogger(__name__)

MAX_WAITING_NEW_NAMES = 512
MAX_WAITING_ANSWERS = 65536
MISS_PAUSE_SECONDS = 0.005  # after a name that does not exist, so that guesses cost the server little
RETRY_SECONDS = 0.25
STALE_GRACE_NS = nanoseconds(lib.HERD_ROLE_GRACE_SECONDS)
IDLE_SECONDS = 3.0  # less than DROP DATABASE waits for a connection to go

# Anyone may read pg_roles, so these hold whatever auth.query finds.
_ATTRIBUTES = """
SELECT r.oid AS role_id,
       r.rolcanlogin AS can_log_in,
       coalesce(r.rolvaliduntil < now(), false) AS has_expired,
       r.rolreplication OR EXISTS (
           SELECT FROM pg_roles s WHERE s.rolsuper AND pg_has_role(r.oid, s.oid, 'MEMBER')
       ) AS privileged,
       (SELECT has_database_privilege(r.oid, d.oid, 'CONNECT') FROM pg_database d WHERE d.datname = $2)
           AS can_connect
FROM pg_roles r WHERE r.rolname = $1
"""


@dataclass(frozen=True)
class Role:
    status: int  # enum herd_role_status
    expires_ns: int = 0
    can_log_in: bool = True
    can_connect: bool | None = None  # None: there is no such database, which the server will say
    privileged: bool = False
    secret: StoredSecret = NO_SECRET
    role_id: int = 0

    @property
    def is_real(self) -> bool:
        return self.can_connect is not None


UNAVAILABLE = Role(lib.HERD_ROLE_UNAVAILABLE)
Subject = tuple[str, str]  # a user, and a database as the server names it
Answer = Callable[[Role], object]


class Directory:
    def __init__(self, supervisor: Supervisor, realm: str, reader: SecretReader) -> None:
        self.trouble: str | None = None  # why secrets could not be read at the last try
        self._supervisor = supervisor
        self._realm = realm
        self._reader = reader
        self._known: Memory[Subject, Role] = Memory()
        self._waiting: dict[Subject, list[Answer]] = {}
        self._waiting_answers = 0
        # Names that were real before go first, so that a flood of guesses does not lock their users out.
        self._familiar: deque[Subject] = deque()
        self._new: deque[Subject] = deque()
        self._has_work = asyncio.Event()
        self._idle_seconds = IDLE_SECONDS
        self._task: asyncio.Task[None] | None = None
        self._line = LookupLine(supervisor, realm)
        self._setback = UNAVAILABLE  # the answer to all until it expires

    @property
    def is_busy(self) -> bool:
        return bool(self._waiting)

    def find(self, subject: Subject, answer: Answer) -> None:
        """`answer` is called once, perhaps from here."""
        known = self._known.get(subject, UNAVAILABLE)
        for role in (known, self._setback):
            if role.expires_ns > time.monotonic_ns():
                answer(self._or_last_answer(subject, role))
                return
        is_crowded = subject not in self._waiting and len(self._new) >= MAX_WAITING_NEW_NAMES
        if (is_crowded and not known.is_real) or self._waiting_answers >= MAX_WAITING_ANSWERS:
            answer(self._or_last_answer(subject, UNAVAILABLE))
            return
        if subject not in self._waiting:
            (self._familiar if known.is_real else self._new).append(subject)
        self._waiting.setdefault(subject, []).append(answer)
        self._waiting_answers += 1
        self._has_work.set()
        if self._task is None or self._task.done():
            self._task = self._supervisor.run_task(self._serve())

    def retire(self) -> None:
        """Disconnect once the questions at hand are answered."""
        self._idle_seconds = 0
        self._has_work.set()

    def reconnect(self) -> None:
        self._line.renew()
        self._has_work.set()  # with nothing to do, it disconnects

    async def check_access(self, user: str) -> None:
        """Find out now, and log, whether secrets can be read."""
        trial = Directory(self._supervisor, self._realm, self._reader)
        try:
            await trial._look_up((user, ""))
        finally:
            await trial._line.close()
        self.trouble = trial.trouble

    async def _serve(self) -> None:
        try:
            while self._waiting or await self._wait_for_work():
                await self._serve_one((self._familiar or self._new).popleft())
        finally:
            self._line.drop()
            self._answer_all(UNAVAILABLE)

    async def _wait_for_work(self) -> bool:
        self._has_work.clear()
        await wait_for_event(self._has_work, self._idle_seconds)
        if not self._waiting:
            await self._line.close()
        return bool(self._waiting)

    async def _serve_one(self, subject: Subject) -> None:
        role = await self._look_up(subject)
        if role is self._setback:
            self._answer_all(role)
            return
        supervisor = self._supervisor
        if role.role_id and supervisor.renewal.note_role(self._line.backend_id, subject[0], role.role_id):
            await supervisor.publish()  # before the client can ask for a server
        self._known[subject] = role
        self._answer(subject, role)
        if not role.is_real:
            await asyncio.sleep(MISS_PAUSE_SECONDS)

    def _answer(self, subject: Subject, role: Role) -> None:
        for answer in self._waiting.pop(subject):
            self._waiting_answers -= 1
            answer(role)

    def _answer_all(self, role: Role) -> None:
        self._familiar.clear()
        self._new.clear()
        for subject in list(self._waiting):
            self._answer(subject, self._or_last_answer(subject, role))

    def _or_last_answer(self, subject: Subject, role: Role) -> Role:
        """The last one keeps its time of expiry, so a worker does not stretch the grace."""
        known = self._known.get(subject)
        if role.status != lib.HERD_ROLE_UNAVAILABLE or known is None:
            return role
        return known if known.expires_ns + STALE_GRACE_NS > time.monotonic_ns() else role

    async def _look_up(self, subject: Subject) -> Role:
        was_connected = self._line.is_open
        try:
            connection = await self._line.connection()
            async with asyncio.timeout(QUERY_TIMEOUT_SECONDS):
                return await self._query(connection, *subject)
        except FAILURES as error:
            self._line.drop()
            if was_connected and not isinstance(error, TimeoutError):
                return await self._look_up(subject)  # the server may only have closed an idle connection
            # A refusal lasts, and must not tell strangers which users are listed.
            is_refused = isinstance(error, asyncpg.InvalidAuthorizationSpecificationError)
            self._note_trouble(f"users cannot be looked up: {describe(error)}")
            status = lib.HERD_ROLE_HIDDEN if is_refused else lib.HERD_ROLE_UNAVAILABLE
            self._setback = Role(status, time.monotonic_ns() + nanoseconds(RETRY_SECONDS))
            return self._setback

    async def _query(self, connection: asyncpg.Connection, user: str, dbname: str) -> Role:
        auth = self._supervisor.settings.auth
        expires_ns = time.monotonic_ns() + nanoseconds(auth.cache_ttl)
        try:
            attributes = await connection.fetchrow(_ATTRIBUTES, user, dbname)
        except asyncpg.DataError:
            attributes = None  # a name that the server's encoding cannot hold
        secret = await self._fetch_secret(connection, auth.query, user)
        if secret is None:
            self._line.note_failed_query()
        if attributes is None:
            return Role(lib.HERD_ROLE_UNKNOWN, expires_ns)
        return Role(
            status=lib.HERD_ROLE_HIDDEN if secret is None else lib.HERD_ROLE_FOUND,
            expires_ns=expires_ns,
            can_log_in=attributes["can_log_in"],
            can_connect=attributes["can_connect"],
            privileged=attributes["privileged"],
            secret=NO_SECRET if secret is None or attributes["has_expired"] else secret,
            role_id=attributes["role_id"],
        )

    async def _fetch_secret(
        self, connection: asyncpg.Connection, query: str, user: str
    ) -> StoredSecret | None:
        """None if the query fails."""
        try:
            rows = await connection.fetch(query, user)
        except asyncpg.DataError:
            return NO_SECRET
        except asyncpg.InsufficientPrivilegeError:
            self._note_trouble(
                "the server hides its secrets from the backend URL's user; to let in users that are not "
                'listed, set auth.method = "passthrough", or give an auth.query that it may run'
            )
            return None
        except (asyncpg.PostgresError, asyncpg.InterfaceError) as error:
            if connection.is_closed():
                raise
            self._note_trouble(f"auth.query failed: {describe(error)}")
            return None
        self.trouble = None
        text = rows[0][min(1, len(rows[0]) - 1)] if len(rows) == 1 and len(rows[0]) else None
        try:
            return self._reader.read(user, text if isinstance(text, str) else None)
        except ValueError as error:
            log.warning("the secret of user %r %s", user, error)
            return NO_SECRET

    def _note_trouble(self, trouble: str) -> None:
        if trouble != self.trouble:
            log.warning("%s", f"database {self._realm}: {trouble}" if self._realm else trouble)
        self.trouble = trouble

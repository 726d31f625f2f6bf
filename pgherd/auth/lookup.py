"""Look roles up on the servers of one realm, one at a time on one connection."""

from __future__ import annotations

import asyncio
import contextlib
import copy
import logging
import time
from collections import deque
from collections.abc import Awaitable, Callable
from typing import NamedTuple

import asyncpg

from pgherd._native import lib
from pgherd.auth.lookup_connection import QUERY_TIMEOUT_SECONDS, LookupConnection
from pgherd.auth.mock_scram import ScramSample
from pgherd.auth.roles import Role, read_groups, read_namesakes, read_status
from pgherd.auth.secrets import NO_SECRET, SecretReader, StoredSecret
from pgherd.base.bounded_dict import BoundedDict
from pgherd.base.waiting import wait_for_event
from pgherd.cluster.connect import FAILURES, describe
from pgherd.cluster.routes import Routes
from pgherd.cluster.stale_pools import StalePools
from pgherd.component import Publish, RunTask
from pgherd.config import Settings
from pgherd.config.base import nanoseconds

log = logging.getLogger(__name__)

MAX_WAITING_NEW_NAMES = 512
MAX_WAITING_ANSWERS = 65536
MISS_PAUSE_SECONDS = 0.005  # after a name that does not exist, so that guesses cost the server little
RETRY_SECONDS = 0.25
STALE_GRACE_NS = nanoseconds(lib.HERD_ROLE_GRACE_SECONDS)
IDLE_SECONDS = 3.0  # less than DROP DATABASE waits for a connection to go
MISS_KEPT_NS = nanoseconds(IDLE_SECONDS)
SAMPLE_KEPT_NS = nanoseconds(2)

UNAVAILABLE = Role(lib.HERD_ROLE_UNAVAILABLE)


class Subject(NamedTuple):
    user: str
    dbname: str  # as the server names it; empty if the login needs none
    needs_secret: bool = True
    needs_groups: bool = False
    needs_namesakes: bool = False
    needs_role: bool = True  # under a server_user, a secret from auth.query is enough


Answer = Callable[[Role], object]
SampleHandler = Callable[[str, ScramSample], Awaitable[None]]  # takes the realm too


class RoleLookup:
    def __init__(
        self,
        realm: str,
        settings: Settings,
        routes: Routes,
        stale_pools: StalePools,
        reader: SecretReader,
        take_sample: SampleHandler,
        run_task: RunTask,
        publish: Publish,
    ) -> None:
        """It is retired when `settings` change."""
        self.trouble: str | None = None  # why secrets could not be read at the last try
        self._settings = settings
        self._routes = routes
        self._stale_pools = stale_pools
        self._run_task = run_task
        self._publish = publish
        self._realm = realm
        self._reader = reader
        self._known: BoundedDict[Subject, Role] = BoundedDict()
        # Anyone can make up names, so these are kept briefly.
        self._misses: BoundedDict[Subject, Role] = BoundedDict()
        self._take_sample = take_sample
        self._sampled_ns = 0
        # Each with the earliest reading of the catalog that will do for it.
        self._waiting: dict[Subject, list[tuple[int, Answer]]] = {}
        self._waiting_answers = 0
        # Names that were real before go first, so that a flood of guesses does not lock their users out.
        self._seen_before: deque[Subject] = deque()
        self._new: deque[Subject] = deque()
        self._has_work = asyncio.Event()
        self._idle_seconds = IDLE_SECONDS
        self._task: asyncio.Task[None] | None = None
        self._server = LookupConnection(realm, settings, routes)
        self._outage = UNAVAILABLE  # the answer to all until it expires

    @property
    def is_busy(self) -> bool:
        return bool(self._waiting)

    def find(self, subject: Subject, answer: Answer, since_ns: int = 0) -> None:
        """`answer` is called once, perhaps from here. Without `since_ns`, what has not expired will do."""
        known = self._known.get(subject) or self._misses.get(subject, UNAVAILABLE)
        if known.read_ns >= since_ns if since_ns else known.expires_ns > time.monotonic_ns():
            answer(known)
            return
        if self._outage.expires_ns > time.monotonic_ns():
            answer(self._or_last_answer(subject, self._outage))
            return
        if not subject.needs_secret and self._routes.refuses_us(self._realm):
            answer(self._or_last_answer(subject, UNAVAILABLE))
            return
        is_crowded = subject not in self._waiting and len(self._new) >= MAX_WAITING_NEW_NAMES
        if (is_crowded and not known.is_real) or self._waiting_answers >= MAX_WAITING_ANSWERS:
            answer(self._or_last_answer(subject, UNAVAILABLE))
            return
        if subject not in self._waiting:
            (self._seen_before if known.is_real else self._new).append(subject)
        self._waiting.setdefault(subject, []).append((min(since_ns, time.monotonic_ns()), answer))
        self._waiting_answers += 1
        self._has_work.set()
        if self._task is None or self._task.done():
            self._task = self._run_task(self._serve())

    def retire(self) -> None:
        """Disconnect once the questions at hand are answered."""
        self._idle_seconds = 0
        self._has_work.set()

    def reconnect(self) -> None:
        self._server.renew()
        self._has_work.set()  # with nothing to do, it disconnects

    async def check_access(self, user: str) -> None:
        """Find out now, and log, whether secrets can be read."""
        probe = copy.copy(self)  # on a connection of its own, so that no login waits behind it
        probe._server = LookupConnection(self._realm, self._settings, self._routes)
        try:
            await probe._look_up(Subject(user, ""))
        finally:
            await probe._server.close()
        self.trouble = probe.trouble

    async def _serve(self) -> None:
        try:
            while self._waiting or await self._wait_for_work():
                await self._serve_one((self._seen_before or self._new).popleft())
        finally:
            self._server.drop()
            self._answer_all(UNAVAILABLE)

    async def _wait_for_work(self) -> bool:
        self._has_work.clear()
        await wait_for_event(self._has_work, self._idle_seconds)
        if not self._waiting:
            self._misses.clear()
            await self._server.close()
        return bool(self._waiting)

    async def _serve_one(self, subject: Subject) -> None:
        role = await self._look_up(subject)
        if role is self._outage:
            self._answer_all(role)
            return
        if role.role_id and self._stale_pools.note_role(self._server.backend_id, subject[0], role.role_id):
            await self._publish()  # before the client can ask for a server
        self._remember(subject, role)
        self._answer(subject, role, role.read_ns)
        if not role.is_real:
            await asyncio.sleep(MISS_PAUSE_SECONDS)

    def _remember(self, subject: Subject, role: Role) -> None:
        for cache in (self._known, self._misses):
            cache.pop(subject, None)
        while self._misses and next(iter(self._misses.values())).read_ns + MISS_KEPT_NS < role.read_ns:
            self._misses.popitem(last=False)
        (self._known if role.is_real else self._misses)[subject] = role

    def _answer(self, subject: Subject, role: Role, up_to_ns: int) -> None:
        """Those who want a later reading than `up_to_ns` wait on."""
        for since_ns, answer in self._waiting.pop(subject):
            if since_ns > up_to_ns:
                self._waiting.setdefault(subject, []).append((since_ns, answer))
            else:
                self._waiting_answers -= 1
                answer(role)
        if subject in self._waiting:
            (self._seen_before if role.is_real else self._new).append(subject)

    def _answer_all(self, role: Role) -> None:
        self._seen_before.clear()
        self._new.clear()
        for subject in list(self._waiting):
            self._answer(subject, self._or_last_answer(subject, role), time.monotonic_ns())

    def _or_last_answer(self, subject: Subject, role: Role) -> Role:
        """The last one keeps its time of expiry, so a worker does not stretch the grace."""
        known = self._known.get(subject)
        if role.status != lib.HERD_ROLE_UNAVAILABLE or known is None:
            return role
        return known if known.expires_ns + STALE_GRACE_NS > time.monotonic_ns() else role

    async def _look_up(self, subject: Subject) -> Role:
        was_connected = self._server.is_open
        try:
            connection = await self._server.connection()
            async with asyncio.timeout(QUERY_TIMEOUT_SECONDS):
                return await self._query(connection, subject)
        except FAILURES as error:
            self._server.drop()
            if was_connected and not isinstance(error, TimeoutError):
                return await self._look_up(subject)  # the server may only have closed an idle connection
            # A refusal lasts, and must not tell anyone which users are listed.
            is_refused = isinstance(error, asyncpg.InvalidAuthorizationSpecificationError)
            self._note_trouble(f"users cannot be looked up: {describe(error)}")
            status = lib.HERD_ROLE_HIDDEN if is_refused else lib.HERD_ROLE_UNAVAILABLE
            self._outage = Role(status, time.monotonic_ns() + nanoseconds(RETRY_SECONDS))
            return self._outage

    async def _query(self, connection: asyncpg.Connection, subject: Subject) -> Role:
        read_ns = time.monotonic_ns()
        catalog = await read_status(connection, subject.user, subject.dbname)
        if subject.needs_groups:
            catalog["groups"] = await read_groups(connection, catalog["role_id"])
        if subject.needs_namesakes:
            catalog["namesakes"] = await read_namesakes(connection, subject.user, catalog["role_id"])
        secret: StoredSecret | None = NO_SECRET
        if subject.needs_secret:
            secret = await self._fetch_secret(connection, subject.user, catalog["role_id"])
            if secret is None:
                self._server.note_failed_query()
            elif subject not in self._known:  # whether it exists or not, so that the time taken tells nothing
                await self._renew_sample(connection)
        elif self._outage is not UNAVAILABLE:
            self.trouble = None
        self._outage = UNAVAILABLE
        status = lib.HERD_ROLE_HIDDEN if secret is None else lib.HERD_ROLE_FOUND
        is_unknown = not catalog["role_id"] and (subject.needs_role or secret in (None, NO_SECRET))
        return Role(
            status=lib.HERD_ROLE_UNKNOWN if is_unknown else status,
            expires_ns=read_ns + nanoseconds(self._settings.auth.cache_ttl),
            read_ns=read_ns,
            was_dropped=is_unknown and self._stale_pools.has_seen_role(self._server.backend_id, subject.user),
            secret=NO_SECRET if secret is None or is_unknown or catalog["has_expired"] else secret,
            **catalog,
        )

    async def _renew_sample(self, connection: asyncpg.Connection) -> None:
        if time.monotonic_ns() < self._sampled_ns + SAMPLE_KEPT_NS:
            return
        self._sampled_ns = time.monotonic_ns()
        sample = []
        # Not every query can be run for many roles at once.
        with contextlib.suppress(asyncpg.PostgresError):
            sample = await self._server.query.sample(connection, self._server.dbname)
        setting = await connection.fetchval("SELECT current_setting('scram_iterations', true)")
        await self._take_sample(self._realm, ScramSample.of(setting, sample))

    async def _fetch_secret(
        self, connection: asyncpg.Connection, user: str, role_id: int
    ) -> StoredSecret | None:
        """None if the query fails."""
        try:
            text = await self._server.query.secret(connection, self._server.dbname, user, role_id)
        except asyncpg.DataError:
            return NO_SECRET
        except asyncpg.InsufficientPrivilegeError:
            self._note_trouble(
                f"the server hides its secrets from {self._server.user_text}; to let in users that are not "
                'listed, set auth.method = "passthrough", or give an auth.query that it may run'
            )
            return None
        except (asyncpg.PostgresError, asyncpg.InterfaceError) as error:
            if connection.is_closed():
                raise
            self._note_trouble(f"auth.query failed: {describe(error)}")
            return None
        self.trouble = None
        try:
            return self._reader.read(user, text)
        except ValueError as error:
            log.warning("the secret of user %r %s", user, error)
            return NO_SECRET

    def _note_trouble(self, trouble: str) -> None:
        if trouble != self.trouble:
            log.warning("%s", f"database {self._realm}: {trouble}" if self._realm else trouble)
        self.trouble = trouble

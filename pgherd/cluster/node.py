"""One server: its addresses, and what the last check found."""

import asyncio
import logging
import time
from collections.abc import Awaitable, Callable, Mapping
from dataclasses import dataclass, field
from datetime import UTC, datetime

import asyncpg

from pgherd.base.waiting import wait_for_event
from pgherd.cluster.check import Checker, is_refusal
from pgherd.cluster.connect import FAILURES, Login, TlsSource, connect_to, describe, tls_of_url
from pgherd.cluster.election import Facts, Health, State
from pgherd.cluster.resolver import Resolver
from pgherd.config import Backend
from pgherd.config.cluster import ClusterSettings
from pgherd.journal import Journal

log = logging.getLogger("pgherd.cluster")

LoginSource = Callable[[Backend], Awaitable[list[Login]]]
Confirmation = Callable[[Facts], Awaitable[None]]

# The least time between two checks, and so the pace while a cluster has no primary.
SHORTEST_INTERVAL = 0.2
# Each refused login is a line in the server's log.
BAD_CREDENTIALS_INTERVAL = 30.0
SHORTEST_BAD_CREDENTIALS_INTERVAL = 2.0
FAILED_LOOKS_BEFORE_WARNING = 3


async def login_of_url(backend: Backend) -> list[Login]:
    return [Login(backend.user, backend.find_password())]


@dataclass
class Hooks:
    """Where the parts of a supervisor put their own ways, for all its nodes."""

    find_logins: LoginSource = login_of_url  # for our own connections, in the order to try them
    find_tls: TlsSource = tls_of_url
    # Called after a check that went well.
    after_check: list[Callable[["Node", asyncpg.Connection], Awaitable[None]]] = field(default_factory=list)
    journal: Journal = field(default_factory=Journal)


class Node:
    def __init__(self, backend: Backend, settings: ClusterSettings, hooks: Hooks | None = None) -> None:
        self.backend = backend
        self.settings = settings
        self.health = Health(backend.id)
        self.trouble: str | None = None
        self.user = backend.user  # as whom it was last logged in to, or else first tried
        self._lacks_password = False
        self.checked_at: datetime | None = None
        self.down_since: float | None = None
        self.has_bad_credentials = False
        self.abort_before_ns = 0  # connections opened earlier are cut, in use or not
        self.was_replaced = False  # as primary, at some time since this supervisor began
        self.moved_ns = 0  # when its name last lost an address
        self.turned_ns = 0  # when what it tells clients at login was last seen to have changed
        self.resolver = Resolver(backend.hostaddr or backend.host)
        self._resolve_at = 0.0
        self._last_good_address = ""
        self._last_good_user = ""
        self._hooks = hooks or Hooks()
        self._failed_looks = 0  # in a row
        self._checker = Checker(self._connect_for_check, self.check_soon)
        self._is_due = asyncio.Event()
        self._awaiting_check: list[asyncio.Future[None]] = []

    @property
    def addresses(self) -> list[str]:
        """The one that answered last comes first."""
        return sorted(self.resolver.addresses, key=lambda address: address != self._last_good_address)

    @property
    def open_dbname(self) -> str:
        """A database that the URL's user can log in to."""
        return self._checker.dbname

    def reconfigure(self, backend: Backend, settings: ClusterSettings) -> None:
        if backend != self.backend:
            self._checker.disconnect()
        if (backend, settings) != (self.backend, self.settings) or self.has_bad_credentials:
            self.check_soon()
        self.backend, self.settings = backend, settings

    def restore(self, facts: Facts) -> None:
        """Take in what was known before an upgrade."""
        # The exec has closed the checks' connection, and a full server would let no other in.
        self.health.facts = self.health.facts or facts
        self._note_role_change(facts, self.health.facts)

    def instants(self) -> dict[str, int]:
        """Those that condemn older connections, which clients may hold on to through an upgrade."""
        return {name: getattr(self, name) for name in ("abort_before_ns", "moved_ns", "turned_ns")}

    def restore_instants(self, earlier: Mapping[str, int]) -> None:
        for name, instant_ns in self.instants().items():
            setattr(self, name, max(instant_ns, earlier.get(name, 0)))

    def outdate_startup_responses(self) -> None:
        self.turned_ns = time.monotonic_ns()

    def check_soon(self) -> None:
        self._is_due.set()

    def suspect(self) -> None:
        """A worker could not reach it: look its name up again, and see whether it takes new connections."""
        if self.health.state == "up":
            self._checker.log_in_anew()
        if self.health.state != "down":
            self._resolve_at = 0.0
            self.check_soon()

    async def next_check(self) -> None:
        """Return when a check that had not yet begun has ended."""
        waiter = asyncio.get_running_loop().create_future()
        self._awaiting_check.append(waiter)
        self.check_soon()
        await waiter

    async def rest(self, interval: float) -> None:
        await asyncio.sleep(min(interval, SHORTEST_INTERVAL))
        await wait_for_event(self._is_due, interval - SHORTEST_INTERVAL)

    async def check(self, *, stay_connected: bool, confirm: Confirmation | None = None) -> None:
        """Bring `health` up to date. `confirm` may hold back what the server said for a while."""
        self._is_due.clear()
        waiters, self._awaiting_check = self._awaiting_check, []
        try:
            await self.resolve()
            await self._ask(confirm)
            await self._look_for_changes()
        finally:
            self._checker.finish(stay_connected=stay_connected)
            for waiter in waiters:
                if not waiter.done():
                    waiter.set_result(None)

    async def resolve(self) -> None:
        if time.monotonic() < self._resolve_at:
            return
        resolver = self.resolver
        before, trouble_before = resolver.addresses, resolver.trouble
        await resolver.refresh(self.settings.resolve_timeout)
        is_well = resolver.addresses and self.health.state != "down"
        interval = self.settings.resolve_interval
        self._resolve_at = time.monotonic() + (interval if is_well else min(interval, 1.0))
        if before and resolver.trouble and not trouble_before:
            log.warning("%s; keeping %s", resolver.trouble, ", ".join(before))
        if before and resolver.addresses != before:
            log.info("%s now stands for %s", resolver.host, ", ".join(resolver.addresses))
        if not set(before) <= set(resolver.addresses):
            self.moved_ns = time.monotonic_ns()
            self._checker.disconnect()
            if self.health.state == "down":
                self.abort_before_ns = self.moved_ns

    async def connect(
        self, backend: Backend, *, dbname: str, purpose: str, timeout: float, keeps_search_path: bool = False
    ) -> asyncpg.Connection:
        """With the first of our own logins that the server takes. Raises one of FAILURES."""
        logins = await self._hooks.find_logins(backend)
        refusals = []
        for login in sorted(logins, key=lambda login: login.user != self._last_good_user):
            try:
                connection = await self.connect_as(
                    login,
                    backend,
                    dbname=dbname,
                    purpose=purpose,
                    timeout=timeout,
                    keeps_search_path=keeps_search_path,
                )
            except asyncpg.InvalidAuthorizationSpecificationError as error:
                refusals.append((login, error))
            else:
                self.user = self._last_good_user = login.user
                return connection
        login, refusal = refusals[0]
        self.user, self._lacks_password = login.user, not login.has_secret
        raise refusal

    async def connect_as(
        self,
        login: Login,
        backend: Backend,
        *,
        dbname: str,
        purpose: str,
        timeout: float,
        keeps_search_path: bool = False,
    ) -> asyncpg.Connection:
        """Try each address for its share of the time. Raises one of FAILURES."""
        addresses = self.addresses
        failure: BaseException = ConnectionError(self.resolver.trouble or "its name has not been resolved")
        for address in addresses:
            try:
                async with asyncio.timeout(timeout / len(addresses) if timeout else None):
                    connection = await connect_to(
                        backend,
                        address,
                        dbname=dbname,
                        user=login.user,
                        password=login.password,
                        md5=login.md5,
                        keeps_search_path=keeps_search_path,
                        purpose=purpose,
                        find_tls=self._hooks.find_tls,
                    )
            except TimeoutError:
                failure = TimeoutError(f"no answer within {timeout:g} s")
            except FAILURES as error:
                if is_refusal(error):
                    self._last_good_address = address
                    raise
                failure = error
            else:
                self._last_good_address = address
                return connection
        raise failure

    def close(self) -> None:
        self._checker.disconnect()
        for waiter in self._awaiting_check:
            if not waiter.done():
                waiter.set_result(None)

    async def _connect_for_check(self, dbname: str) -> asyncpg.Connection:
        return await self.connect(
            self.backend, dbname=dbname, purpose="check", timeout=self.settings.check_timeout
        )

    async def _ask(self, confirm: Confirmation | None) -> None:
        limit, began = self.settings.check_timeout, time.monotonic()
        try:
            async with asyncio.timeout(limit):
                facts = await self._checker.check(self.backend.dbname)
        except TimeoutError:
            if time.monotonic() - began > limit + 1:
                self.check_soon()  # it was this process that stood still
            else:
                self._record("down", f"no answer within {limit:g} s")
        except Exception as error:  # whatever a server makes asyncpg raise, the checks must go on
            lacks_password = self._lacks_password and isinstance(error, asyncpg.InvalidPasswordError)
            trouble = describe(error) + (", for whom pgherd has no password" if lacks_password else "")
            self._record("unchecked" if is_refusal(error) else "down", trouble)
            self.has_bad_credentials = isinstance(error, asyncpg.InvalidAuthorizationSpecificationError)
        else:
            answered_at = time.monotonic()
            if confirm is not None:
                await confirm(facts)
            self._note_role_change(self.health.facts, facts)
            self._note_restart(self.health.facts, facts)
            self.health.facts, self.health.facts_at = facts, answered_at
            self._record("up", None)

    async def _look_for_changes(self) -> None:
        """Its failure says nothing about the node's health."""
        connection = self._checker.connection
        if connection is None or not self._hooks.after_check:
            return
        try:
            async with asyncio.timeout(self.settings.check_timeout):
                for hook in self._hooks.after_check:
                    await hook(self, connection)
        except Exception as error:  # as in _ask
            self._failed_looks += 1
            if self._failed_looks == FAILED_LOOKS_BEFORE_WARNING:
                log.warning(
                    "backend %s cannot be asked about changed defaults, so reconnect after making one: %s",
                    self.backend.name,
                    describe(error),
                )
            if not isinstance(error, asyncpg.PostgresError):
                self._checker.disconnect()
        else:
            self._failed_looks = 0

    def _note_role_change(self, before: Facts | None, now: Facts) -> None:
        if before is not None and before.in_recovery != now.in_recovery:
            self.outdate_startup_responses()

    def _note_restart(self, before: Facts | None, now: Facts) -> None:
        """A quick one falls between two checks."""
        if before is not None and before.started_at and now.started_at not in (None, before.started_at):
            message = f"backend {self.backend.name} has restarted"
            log.info("%s", message)
            self._hooks.journal.fold("backend_restarted", "warning", message, [self.backend.name])

    def _record(self, state: State, trouble: str | None) -> None:
        name, before = self.backend.name, self.health.state
        if state == "down" and before != "down":
            self.down_since = time.monotonic()
            self._resolve_at = 0.0
            log.warning("backend %s cannot be reached: %s", name, trouble)
            self._hooks.journal.record(
                "backend_down", "critical", f"backend {name} cannot be reached: {trouble}"
            )
        elif state == "unchecked" and before != "unchecked":
            log.error(
                "backend %s refuses to be checked as user %s, so its role is unknown, and no failover can "
                "choose it: %s",
                name,
                self.user,
                trouble,
            )
        elif state == "up" and before in ("down", "unchecked"):
            log.info("backend %s is up", name)
            self._hooks.journal.record("backend_up", "info", f"backend {name} is up")
        if state != "down":
            self.down_since = None
        self.health.state, self.trouble = state, trouble
        self.has_bad_credentials = False
        self.checked_at = datetime.now(UTC)

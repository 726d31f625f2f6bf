"""Databases for tests: cloned from a template ahead of time, and dropped in the background."""

import asyncio
import contextlib
import itertools
import secrets
import warnings
from collections.abc import Callable, Coroutine, Iterator
from typing import Any, TypeVar

import asyncpg

from pgherd.base.loop_thread import LoopThread
from pgherd.errors import PgherdError
from pgherd.testing.administration import FAILURES, Administrator, connected

CLONES_AHEAD = 2
CLEANUP_SECONDS = 60

# `current_user` is the owner of what the migrations and the tests create.
DEFAULT_GRANTS = """
ALTER DEFAULT PRIVILEGES GRANT USAGE ON SCHEMAS TO {role};
ALTER DEFAULT PRIVILEGES GRANT SELECT, INSERT, UPDATE, DELETE ON TABLES TO {role};
ALTER DEFAULT PRIVILEGES GRANT USAGE, SELECT ON SEQUENCES TO {role};
"""
DISCONNECT = "SELECT pg_terminate_backend(pid) FROM pg_stat_activity WHERE datname = $1 AND usesysid > 0"

T = TypeVar("T")


class Databases:
    """All that one test run creates on a server. Its names begin with a random prefix."""

    def __init__(self, server_name: str, dsn_of: Callable[[str | None], str]) -> None:
        """`dsn_of` gives the direct URL of a database, or with None that of the one to administer from."""
        self._server_name = server_name
        self.dsn_of = dsn_of
        self.prefix = f"pgherd_{secrets.token_hex(4)}_"
        # A template that is kept between runs needs names that last.
        self.template = f"{self.prefix}template"
        self.role = f"{self.prefix}app"
        self.role_password = secrets.token_hex(16)
        self.has_role = False
        self._has_given_one = False
        self._serial = itertools.count(1)
        self._clones: list[asyncio.Task[str]] = []
        self._drops: set[asyncio.Task[None]] = set()
        self._cloning = Administrator(dsn_of(None), self.prefix)
        self._dropping = Administrator(dsn_of(None), self.prefix)
        self._thread = LoopThread("pgherd-databases")

    def run(self, work: Coroutine[Any, Any, T]) -> T:
        try:
            return self._thread.run(work)
        except FAILURES as error:
            raise PgherdError(
                f"cannot create a database for the tests on {self._server_name}: {error}"
            ) from None

    def create_template(self) -> None:
        self.run(self._create_template())

    def adopt_template(self) -> None:
        """It has come from an earlier run."""
        self.run(self._cloning.fetch(f"ALTER DATABASE {self.template} ALLOW_CONNECTIONS true"))
        self.run(self._provide_role())

    def seal_template(self) -> None:
        """A migration tool's forgotten connection would make every clone fail."""
        self.run(self._cloning.fetch(f"ALTER DATABASE {self.template} ALLOW_CONNECTIONS false"))
        self.run(self._cloning.fetch(DISCONNECT, self.template))

    def begin_cloning(self) -> None:
        self._thread.run(self._clone_ahead(1))

    def take(self) -> str:
        """The name of a fresh clone."""
        return self.run(self._take())

    def release(self, name: str) -> None:
        self._thread.run(self._release(name))

    def settle(self) -> None:
        """Return when the background has nothing left to do."""
        self._thread.run(self._settle())

    def drop_everything(self) -> None:
        try:
            self._thread.run(asyncio.wait_for(self._drop_everything(), CLEANUP_SECONDS))
        except FAILURES as error:
            if self._cloning.has_connected:
                warnings.warn(
                    f"pgherd could not drop all that is named {self.prefix}*: {error}", stacklevel=1
                )

    def close(self) -> None:
        self._thread.run(self._disconnect())
        self._thread.finish()

    @contextlib.contextmanager
    def held(self) -> Iterator[None]:
        """Do nothing in the background meanwhile, as the server will be away."""
        gates = contextlib.AsyncExitStack()
        for administrator in (self._cloning, self._dropping):
            self._thread.run(gates.enter_async_context(administrator.closed()))
        try:
            yield
        finally:
            self._thread.run(gates.aclose())

    async def _create_template(self) -> None:
        await self._cloning.copy_database(self.template, "template0")
        await self._provide_role()
        if self.has_role:
            # Before the migrations, so that they can revoke what they like.
            async with connected(self.dsn_of(self.template)) as template:
                await template.execute(DEFAULT_GRANTS.format(role=self.role))

    async def _provide_role(self) -> None:
        password = f"PASSWORD '{self.role_password}'"
        # Without the privilege, only a test that asks for the role needs to hear of it.
        with contextlib.suppress(asyncpg.InsufficientPrivilegeError):
            if await self._cloning.fetch("SELECT FROM pg_roles WHERE rolname = $1", self.role):
                await self._cloning.fetch(f"ALTER ROLE {self.role} {password}")
            else:
                await self._cloning.fetch(f"CREATE ROLE {self.role} LOGIN {password} ROLE CURRENT_USER")
            self.has_role = True

    async def _clone_ahead(self, count: int) -> None:
        while len(self._clones) < count:
            self._clones.append(asyncio.create_task(self._clone()))

    async def _take(self) -> str:
        # Many runs want only one, so a stock is kept only from the second on.
        await self._clone_ahead(1 + (CLONES_AHEAD if self._has_given_one else 0))
        self._has_given_one = True
        return await self._clones.pop(0)

    async def _release(self, name: str) -> None:
        drop = asyncio.create_task(self._drop_if_possible(name))
        self._drops.add(drop)
        drop.add_done_callback(self._drops.discard)

    async def _clone(self) -> str:
        name = f"{self.prefix}{next(self._serial)}"
        await self._cloning.copy_database(name, self.template)
        return name

    async def _drop_if_possible(self, name: str) -> None:
        with contextlib.suppress(*FAILURES):  # it is tried again, and reported, at the end
            await self._dropping.drop_database(name)

    async def _drop_everything(self) -> None:
        await self._disconnect()
        await drop_all_named(self._dropping, self.prefix)

    async def _disconnect(self) -> None:
        # The connections go first, or each cancelled statement would bring a cancel request.
        for administrator in (self._cloning, self._dropping):
            administrator.disconnect()
        for task in (*self._clones, *self._drops):
            task.cancel()
        await self._settle()

    async def _settle(self) -> None:
        await asyncio.gather(*self._clones, *self._drops, return_exceptions=True)


async def drop_all_named(administrator: Administrator, prefix: str) -> None:
    """The databases and the role of one run. One that is still being created would show only later."""
    others = "FROM pg_stat_activity WHERE application_name = $1 AND pid <> pg_backend_pid()"
    while await administrator.fetch(f"SELECT pg_terminate_backend(pid) {others}", prefix):
        await asyncio.sleep(0.005)
    names = await administrator.fetch(
        "SELECT quote_ident(datname) FROM pg_database WHERE starts_with(datname, $1)", prefix
    )
    drops = (administrator.drop_database(name) for (name,) in names)
    if failure := next(filter(None, await asyncio.gather(*drops, return_exceptions=True)), None):
        raise failure
    if await administrator.fetch("SELECT FROM pg_roles WHERE rolname = $1", f"{prefix}app"):
        await administrator.fetch(f"DROP ROLE {prefix}app")

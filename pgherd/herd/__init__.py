"""The pooler as an object inside another program."""

import asyncio
import contextlib
import functools
import os
from collections.abc import Callable, Coroutine, Generator
from pathlib import Path
from typing import Any, Concatenate, ParamSpec, Self, TypeVar

from pgherd.config import Settings, Sources
from pgherd.config.patch import merge
from pgherd.errors import NotRunningError
from pgherd.herd.address import Address
from pgherd.herd.credentials import password_for_owner
from pgherd.herd.embedded import Embedded

P = ParamSpec("P")
T = TypeVar("T")
Operation = Callable[Concatenate[Embedded, P], Coroutine[Any, Any, T]]

_FILE = "_file"  # how `from_file` passes its path, through the constructor of any subclass


class AwaitsToItself:
    """For what needs no waiting, so that on an `AsyncHerd` it works with `await` or without."""

    def __await__(self) -> Generator[None, None, Self]:
        yield from ()
        return self


class AwaitableUrl(str, AwaitsToItself):
    """A `str`."""


class AwaitableParams(dict[str, Any], AwaitsToItself):
    """A `dict`."""


class BaseHerd:
    """What `Herd` and `AsyncHerd` share: all that needs no waiting."""

    _for_testing = False

    def __init__(
        self,
        *,
        spare_strategy: object = None,
        server_password: object = None,
        **sections: Any,
    ) -> None:
        """Each keyword is a top-level setting, as in `pool={"size": 5}`. Raises SettingsError.

        The port is any free one unless `listen` names one, and the API is served only if `api` is given.
        """
        file: Path | None = sections.pop(_FILE, None)
        overrides = sections if file else merge({"listen": {"port": 0}}, sections)
        if file is None and server_password is None:
            overrides = merge(overrides, password_for_owner(Sources(overrides=overrides).load()))
        self._pooler = Embedded(
            Sources(file, overrides=overrides),
            testing=self._for_testing,
            spare_strategy=spare_strategy,
            server_password=server_password,
        )

    @classmethod
    def from_file(cls, path: str | os.PathLike[str], **sections: Any) -> Self:
        """With the settings of a TOML file, and `sections` laid over them."""
        return cls(**sections | {_FILE: Path(path).absolute()})

    @property
    def settings(self) -> Settings:
        """Those in force."""
        return self._pooler.settings

    @property
    def host(self) -> str:
        return self._address(None, None, None, False).host

    @property
    def port(self) -> int:
        return self._address(None, None, None, False).port

    @property
    def api_url(self) -> str:
        return str(self._pooler.api_server().url)

    @property
    def api_token(self) -> str:
        return str(self._pooler.api_server().token)

    @property
    def console_url(self) -> str:
        """A link that opens the console, signed in. It holds the token."""
        return str(self._pooler.api_server().console_url)

    def dsn(
        self,
        database: str | None = None,
        user: str | None = None,
        *,
        password: str | None = None,
        direct: bool = False,
        scheme: str = "postgresql",
    ) -> str:
        """A URL with credentials: by default the backend URL's database and user, through the pooler.

        `direct` leads straight to PostgreSQL. `scheme` is for the likes of "postgresql+psycopg".
        """
        return self._address(database, user, password, direct).url(scheme)

    def params(
        self,
        database: str | None = None,
        user: str | None = None,
        *,
        password: str | None = None,
        direct: bool = False,
    ) -> dict[str, Any]:
        """The parts of `dsn()` under libpq's names: host, port, dbname, user and password."""
        return self._address(database, user, password, direct).params()

    def _address(self, database: str | None, user: str | None, password: str | None, direct: bool) -> Address:
        return self._pooler.address(database, user, password, direct)


def _blocking(operation: Operation[P, T]) -> Callable[Concatenate["Herd", P], T]:
    @functools.wraps(operation)
    def method(herd: "Herd", /, *args: P.args, **kwargs: P.kwargs) -> T:
        return herd._pooler.run(operation(herd._pooler, *args, **kwargs))

    return method


def _awaited(operation: Operation[P, T]) -> Callable[Concatenate["AsyncHerd", P], Coroutine[Any, Any, T]]:
    @functools.wraps(operation)
    async def method(herd: "AsyncHerd", /, *args: P.args, **kwargs: P.kwargs) -> T:
        return await asyncio.wrap_future(herd._pooler.submit(operation(herd._pooler, *args, **kwargs)))

    return method


class Herd(BaseHerd):
    """A pooler whose supervisor runs on a thread of this process. Any thread may call its methods."""

    def start(self) -> Self:
        """Returns when clients are being served. Raises PgherdError, and then leaves nothing behind."""
        self._pooler.start()
        return self

    def stop(self, *, drain: bool = False) -> None:
        """With `drain`, transactions may finish first. Harmless if it is not running."""
        try:
            with contextlib.suppress(NotRunningError):
                self._pooler.run(self._pooler.end(drain=drain))
        finally:
            self._pooler.stop()

    def __enter__(self) -> Self:
        return self.start()

    def __exit__(self, *exception: object) -> None:
        self.stop()

    configure = _blocking(Embedded.configure)
    reload = _blocking(Embedded.reload)
    pause = _blocking(Embedded.pause)
    resume = _blocking(Embedded.resume)
    reconnect = _blocking(Embedded.reconnect)
    disable = _blocking(Embedded.disable)
    enable = _blocking(Embedded.enable)
    stats = _blocking(Embedded.stats)
    workers = _blocking(Embedded.workers)
    pools = _blocking(Embedded.pools)
    applications = _blocking(Embedded.applications)
    clients = _blocking(Embedded.clients)
    servers = _blocking(Embedded.servers)
    backends = _blocking(Embedded.backends)
    statements = _blocking(Embedded.statements)
    reset_statements = _blocking(Embedded.reset_statements)
    events = _blocking(Embedded.events)
    history = _blocking(Embedded.history)


class AsyncHerd(BaseHerd):
    """`Herd` for asyncio. The supervisor has its own thread here too, so a blocked loop cannot stall it."""

    async def start(self) -> Self:
        """Returns when clients are being served. Raises PgherdError, and then leaves nothing behind."""
        with self._pooler.starting() as started:
            await asyncio.wrap_future(started)
        return self

    async def stop(self, *, drain: bool = False) -> None:
        """With `drain`, transactions may finish first. Harmless if it is not running."""
        try:
            with contextlib.suppress(NotRunningError):
                await asyncio.wrap_future(self._pooler.submit(self._pooler.end(drain=drain)))
        finally:
            self._pooler.stop()

    async def __aenter__(self) -> Self:
        return await self.start()

    async def __aexit__(self, *exception: object) -> None:
        await self.stop()

    def dsn(
        self,
        database: str | None = None,
        user: str | None = None,
        *,
        password: str | None = None,
        direct: bool = False,
        scheme: str = "postgresql",
    ) -> AwaitableUrl:
        """As `Herd.dsn`. It may be awaited, and need not be."""
        return AwaitableUrl(super().dsn(database, user, password=password, direct=direct, scheme=scheme))

    def params(
        self,
        database: str | None = None,
        user: str | None = None,
        *,
        password: str | None = None,
        direct: bool = False,
    ) -> AwaitableParams:
        """As `Herd.params`. It may be awaited, and need not be."""
        return AwaitableParams(super().params(database, user, password=password, direct=direct))

    configure = _awaited(Embedded.configure)
    reload = _awaited(Embedded.reload)
    pause = _awaited(Embedded.pause)
    resume = _awaited(Embedded.resume)
    reconnect = _awaited(Embedded.reconnect)
    disable = _awaited(Embedded.disable)
    enable = _awaited(Embedded.enable)
    stats = _awaited(Embedded.stats)
    workers = _awaited(Embedded.workers)
    pools = _awaited(Embedded.pools)
    applications = _awaited(Embedded.applications)
    clients = _awaited(Embedded.clients)
    servers = _awaited(Embedded.servers)
    backends = _awaited(Embedded.backends)
    statements = _awaited(Embedded.statements)
    reset_statements = _awaited(Embedded.reset_statements)
    events = _awaited(Embedded.events)
    history = _awaited(Embedded.history)

"""A supervisor on a thread of its own, and what `Herd` and `AsyncHerd` can ask of it."""

import atexit
import contextlib
import os
import threading
from collections.abc import Coroutine, Iterator
from concurrent.futures import Future
from datetime import timedelta
from typing import Any, TypeVar

import pgherd.model as model
from pgherd.base.loop_thread import LoopThread
from pgherd.config import Settings, Sources
from pgherd.errors import NotRunningError, PgherdError
from pgherd.herd.address import Address
from pgherd.herd.credentials import known_password
from pgherd.observe.activity import Since
from pgherd.supervisor.wiring import Supervisor

T = TypeVar("T")

_LOOPBACK_FOR = {"0.0.0.0": "127.0.0.1", "*": "127.0.0.1", "::": "::1"}


class Embedded:
    """Its coroutines run on the supervisor's thread, through `run` or `submit`; all else, on any thread."""

    def __init__(self, sources: Sources, **supervisor_options: Any) -> None:
        self._sources = sources
        self._first_settings = sources.load()
        self._supervisor_options = supervisor_options
        self._supervisor: Supervisor | None = None
        self._thread: LoopThread | None = None
        self._owner_pid = 0
        self._lock = threading.Lock()

    @property
    def supervisor(self) -> Supervisor:
        if self._supervisor is None:
            raise NotRunningError("pgherd is not running")
        return self._supervisor

    @property
    def settings(self) -> Settings:
        return self._supervisor.settings if self._supervisor else self._first_settings

    @property
    def thread_id(self) -> int | None:
        return self._thread.thread.ident if self._thread else None

    def submit(self, work: Coroutine[Any, Any, T]) -> Future[T]:
        with self._lock:
            try:
                return self._usable_thread().submit(work)
            except PgherdError:
                work.close()
                raise

    def run(self, work: Coroutine[Any, Any, T]) -> T:
        return self.submit(work).result()

    def _usable_thread(self) -> LoopThread:
        if self._thread is None:
            raise NotRunningError("pgherd is not running")
        if self._owner_pid != os.getpid():
            raise NotRunningError("pgherd belongs to the process that started it, not to a fork of that")
        if self.thread_id == threading.get_ident():
            raise PgherdError("a Herd cannot be called from its supervisor's own thread")
        return self._thread

    @contextlib.contextmanager
    def starting(self) -> Iterator[Future[None]]:
        """The block waits for the start. If that fails or is given up, nothing is left."""
        with self._lock:
            if self._thread is not None:
                raise PgherdError("this pgherd is already running")
            self._thread, self._owner_pid = LoopThread("pgherd"), os.getpid()
            started = self._thread.submit(self._start())
        atexit.register(self.stop)
        try:
            yield started
        except BaseException:
            started.cancel()
            self.stop()
            raise

    def start(self) -> None:
        with self.starting() as started:
            started.result()

    def stop(self) -> None:
        with self._lock:
            if self._thread is None or self._owner_pid != os.getpid():
                return
            thread, self._thread = self._usable_thread(), None
        atexit.unregister(self.stop)
        try:
            thread.run(self.end(drain=False))
        finally:
            thread.finish()
            self._supervisor = None

    async def _start(self) -> None:
        settings = self._first_settings
        self._supervisor = Supervisor(settings, sources=self._sources, **self._supervisor_options)
        if "api" in settings.model_fields_set:
            self._supervisor.add_api()
        await self._supervisor.lifecycle.start()

    async def end(self, *, drain: bool) -> None:
        if self._supervisor is not None:
            await (self._supervisor.lifecycle.drain() if drain else self._supervisor.lifecycle.stop())

    def address(self, database: str | None, user: str | None, password: str | None, direct: bool) -> Address:
        settings = self.settings
        backend = next(iter(self.supervisor.routes.serving(database)), settings.cluster_of(database)[0])
        database, user = database or backend.dbname, user or backend.user
        password = password or known_password(settings, backend, user)
        if direct:
            listed = settings.databases.get(database)
            return Address.on_backend(backend, (listed and listed.dbname) or database, user, password)
        host = next(iter(settings.listen.host), settings.listen.socket_dir or "")
        return Address(
            _LOOPBACK_FOR.get(host, host), self.supervisor.listeners.port, database, user, password
        )

    def api_server(self) -> Any:
        if self.supervisor.api is None:
            raise PgherdError("this pgherd serves no API: ask for one with api={'port': 0}")
        return self.supervisor.api

    async def configure(self, /, **sections: Any) -> None:
        """Change settings, all or none. Tables merge, and None puts a default back."""
        await self.supervisor.reconfiguration.configure(sections)

    async def reload(self) -> None:
        """Go back to the settings given at the start, reading their file again."""
        await self.supervisor.reconfiguration.reload()

    async def pause(self, database: str | None = None, *, timeout: float | None = None) -> None:
        """Hold new transactions, and return once no server connection is left. Raises PauseError."""
        await self.supervisor.actions.pause(database, timeout)

    async def resume(self, database: str | None = None) -> None:
        """End a pause."""
        await self.supervisor.actions.resume(database)

    async def reconnect(self, database: str | None = None) -> None:
        """Have each server connection closed as soon as no client holds it."""
        await self.supervisor.actions.reconnect(database)

    async def disable(self, kind: model.ShutoutKind, name: str, *, disconnect: bool = False) -> None:
        """Refuse new clients of an "application", "user" or "database". `disconnect` ends its others too."""
        await self.supervisor.actions.disable(kind, name, disconnect=disconnect)

    async def enable(self, kind: model.ShutoutKind, name: str) -> None:
        """Let it in again."""
        await self.supervisor.actions.enable(kind, name)

    async def stats(self) -> model.Stats:
        """Counters since the start, and readings of the moment. Subtract two to get the growth."""
        return self.supervisor.observer.stats()

    async def workers(self) -> list[model.Worker]:
        return self.supervisor.observer.workers()

    async def pools(self) -> list[model.Pool]:
        return self.supervisor.observer.pools()

    async def applications(self) -> list[model.Application]:
        return self.supervisor.observer.applications()

    async def clients(self) -> list[model.Client]:
        await self.supervisor.activity.blockers.catch_up()
        return self.supervisor.observer.clients()

    async def servers(self) -> list[model.Server]:
        return self.supervisor.observer.servers()

    async def backends(self) -> list[model.Backend]:
        return self.supervisor.observer.backends()

    async def statements(
        self, *, database: str | None = None, application_name: str | None = None
    ) -> list[model.Statement]:
        """Those that took the most time in all come first."""
        statements = self.supervisor.activity.statements
        return (await statements.find(database=database, application_name=application_name))[:]

    async def reset_statements(self) -> None:
        await self.supervisor.activity.statements.reset()

    async def events(self, *, since: Since = None, kind: str | None = None) -> list[model.Event]:
        """Newest first. `since` is an instant, or a duration back from now."""
        return await self.supervisor.activity.events(since=since, kind=kind)

    async def history(
        self,
        *,
        since: Since = None,
        step: timedelta | float | str = 0,
        database: str | None = None,
        user: str | None = None,
        backend: str | None = None,
    ) -> list[model.Sample]:
        """Oldest first: of the whole pooler, or of the pools that match."""
        activity = self.supervisor.activity
        return activity.history(since=since, step=step, database=database, user=user, backend=backend)

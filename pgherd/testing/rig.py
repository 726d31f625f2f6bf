"""What a whole test run shares: the template, its clones and one pooler."""

from __future__ import annotations

import contextlib
from collections.abc import Iterable, Iterator, Mapping
from typing import TYPE_CHECKING, Any

from pgherd.config import Settings, Sources, parse_assignment, validate
from pgherd.config.patch import merge
from pgherd.errors import PgherdError
from pgherd.herd.address import Address
from pgherd.herd.credentials import password_for_owner, quick_secret_for_owner
from pgherd.herd.embedded import Embedded
from pgherd.testing.audit import Auditor
from pgherd.testing.controls import disconnect_clients, hooks_of, wait_for_no_server
from pgherd.testing.databases import Databases
from pgherd.testing.faults import Faults
from pgherd.testing.herds import DatabaseHerd
from pgherd.testing.options import DEFAULT_MODE, Options

if TYPE_CHECKING:
    from pgherd.testing.postgres import Postgres
    from pgherd.testing.trial import Trial

CLOSING_SECONDS = 1.0

Patch = Mapping[str, Any]


class Template:
    """The database from which every test's is cloned."""

    def __init__(self, backend_url: str, throwaway: Postgres | None) -> None:
        self.backend_url = backend_url
        self.throwaway = throwaway
        self._backend = validate({"backends": [backend_url]}).cluster_of()[0]
        self.databases = Databases(lambda name: self.address_of(name).url())
        self.database = self.databases.template
        try:
            self.databases.create_template()
        except BaseException:
            self.close()
            raise

    @property
    def role(self) -> str:
        """The name of the tests' plain user, for policies and grants."""
        if self.databases.role is None:
            raise PgherdError(f"there is no plain role for tests, as {self._backend.user} lacks CREATEROLE")
        return self.databases.role

    def dsn(self, *, scheme: str = "postgresql") -> str:
        return self.address_of(self.database).url(scheme)

    def params(self) -> dict[str, Any]:
        return self.address_of(self.database).params()

    def address_of(self, database: str | None) -> Address:
        backend = self._backend
        return Address.on_backend(backend, database or backend.dbname, backend.user, backend.find_password())

    def restart_postgres(self) -> None:
        assert self.throwaway is not None
        with self.databases.held():
            self.throwaway.restart()

    def close(self) -> None:
        self.databases.close()


class Stage:
    """A running pooler with its faults and its auditor."""

    def __init__(self, template: Template, settings: Settings) -> None:
        self.pooler = Embedded(Sources(overrides=settings.dump(reveal=True, only_given=True)), testing=True)
        self.pooler.start()
        self.faults = Faults(self.pooler, template.restart_postgres if template.throwaway else None)
        self.auditor = Auditor(hooks_of(self.pooler), template.databases.functions)

    def apply(self, settings: Settings) -> None:
        if self.pooler.settings is not settings:
            self.pooler.run(self.pooler.supervisor.configure(settings))

    def end_disruptions(self) -> None:
        """Undo the faults and the pauses."""
        self.faults.undo()
        pauses = self.pooler.supervisor.pauses
        if pauses.is_paused() or pauses.paused_databases:
            self.pooler.run(self.pooler.resume())


class Rig:
    def __init__(self, template: Template, options: Options) -> None:
        self.template = template
        self.options = options
        self.trial: Trial | None = None  # of the test that is running
        self.lasting: list[str] = []  # the databases of the module's and the session's fixtures
        # What fixtures of wider scope have configured, each through the herd of one of those databases.
        self.lasting_patches: list[tuple[str, Patch]] = []
        self.released: set[str] = set()
        self._assigned = [parse_assignment(assignment) for assignment in options.assignments]
        template.databases.seal_template()
        self.stage = Stage(template, self.settings_with(()))

    def settings_with(self, patches: Iterable[Patch]) -> Settings:
        """The plugin's defaults, then the ini file and the flags, then the wider fixtures, then `patches`."""
        databases = self.template.databases
        data: dict[str, Any] = {
            "backends": [self.template.backend_url],
            "listen": {"port": 0},
            "pool": {"mode": DEFAULT_MODE},
            "workers": {"max": 2},
            "users": {databases.role: {"password": databases.role_password}} if databases.role else {},
        }
        modes = [{"pool": {"mode": mode}} for mode in self.options.modes[:1]]
        lasting = [patch for _, patch in self.lasting_patches]
        for patch in (*self._assigned, *modes, *lasting, *patches):
            data = merge(data, patch)
        given = validate(data)
        data = merge(data, password_for_owner(given) or quick_secret_for_owner(given))
        if given.pool.mode != "session":
            data = merge({"pool": {"shuffle": True}}, data)
        return validate(data)

    @contextlib.contextmanager
    def lasting_herd(self) -> Iterator[DatabaseHerd]:
        database = self.template.databases.take()
        self.lasting.append(database)
        try:
            yield DatabaseHerd(self, self.stage.pooler, self.stage.faults, database)
        finally:
            self.lasting.remove(database)
            self.release(self.stage, database)
            self.stage.end_disruptions()
            others = [(owner, patch) for owner, patch in self.lasting_patches if owner != database]
            if len(others) < len(self.lasting_patches):
                self.lasting_patches = others
                self.stage.apply(self.settings_with(()))

    def release(self, stage: Stage, database: str) -> None:
        """Close all that leads to a database, and have it dropped."""
        pooler = stage.pooler
        try:
            disconnect_clients(pooler, lambda client: client.database == database)
            if pooler.run(pooler.servers()):
                pooler.run(pooler.supervisor.pauses.reconnect(None))  # the look-ups can keep theirs
                with contextlib.suppress(TimeoutError):  # dropping the database ends the rest
                    wait_for_no_server(pooler, lambda server: server.dbname == database, CLOSING_SECONDS)
        finally:
            self.released.add(database)
            self.template.databases.release(database)

    def close(self) -> None:
        self.stage.pooler.stop()

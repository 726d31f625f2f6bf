"""The database from which all those of a run are cloned: made new, or taken from an earlier run."""

from __future__ import annotations

import contextlib
import shutil
from pathlib import Path
from typing import TYPE_CHECKING, Any

from pgherd.config import Backend, validate
from pgherd.errors import PgherdError
from pgherd.herd.address import Address
from pgherd.testing.administration import FAILURES, Administrator
from pgherd.testing.databases import Databases
from pgherd.testing.kept_on_disk import KeptOnDisk
from pgherd.testing.kept_on_server import KeptOnServer, trim
from pgherd.testing.programs import program
from pgherd.testing.sql_files import run_sql_files, sql_files
from pgherd.testing.sweeper import sweeper

if TYPE_CHECKING:
    from pgherd.testing.cache_key import CacheKey
    from pgherd.testing.postgres import Postgres


class Template:
    """The database from which every test's is cloned."""

    def __init__(self, backend_url: str, throwaway: Postgres | None, key: CacheKey | None = None) -> None:
        self.throwaway = throwaway
        self.backend_url = explicit_url(throwaway) if throwaway else backend_url
        self._backend = backend_at(self.backend_url)
        self._key = key
        self._digest = key.digest() if key else ""
        self._kept: KeptOnDisk | KeptOnServer | None = None
        with contextlib.ExitStack() as self._undo:
            self.databases = databases = Databases(
                self._backend.name, lambda name: self.address_of(name).url()
            )
            self._undo.callback(databases.close)
            if throwaway:
                databases.template, databases.role = "pgherd_template", "pgherd_app"
            else:
                self._undo.enter_context(sweeper(databases.dsn_of(None), databases.prefix))
                self._undo.callback(self._clean_server)
            self.database = databases.template
            if key:
                digest = self._digest
                self._kept = KeptOnDisk(throwaway, digest) if throwaway else KeptOnServer(databases, digest)
                self._undo.callback(self.abandon)

            self.is_from_cache = self._kept is not None and self._kept.restore()
            if self.is_from_cache:
                databases.adopt_template()
                self.abandon()
            else:
                databases.create_template()
            self._undo = self._undo.pop_all()

    @property
    def role(self) -> str:
        """The name of the tests' plain user, for policies and grants."""
        if not self.databases.has_role:
            raise PgherdError(f"there is no plain role for tests, as {self._backend.user} lacks CREATEROLE")
        return self.databases.role

    def dsn(self, *, scheme: str = "postgresql") -> str:
        return self.address_of(self.database).url(scheme)

    def params(self) -> dict[str, Any]:
        return self.address_of(self.database).params()

    def run_sql(self, *paths: str | Path) -> None:
        """Run files with psql, up to the first error. Each may also be a directory or a pattern."""
        run_sql_files(self.find_psql(), self.address_of(self.database), sql_files(map(str, paths)))

    def find_psql(self) -> str:
        if self.throwaway:
            return self.throwaway.installation.program("psql")
        return shutil.which("psql") or program("psql")

    def address_of(self, database: str | None) -> Address:
        return address_on(self._backend, database)

    def seal(self) -> None:
        """The migrations have succeeded. What they made is not kept if their files have changed meanwhile."""
        self.databases.seal_template()
        if self._kept and self._key and self._key.digest() == self._digest:
            with self.databases.held():
                self._kept.keep()
        self.abandon()
        self.databases.begin_cloning()

    def abandon(self) -> None:
        """Keep nothing, and let the runs that are waiting for this template go on."""
        kept, self._kept = self._kept, None
        if kept:
            kept.close()

    def restart_postgres(self) -> None:
        assert self.throwaway is not None
        with self.databases.held():
            self.throwaway.restart()

    def close(self) -> None:
        self._undo.close()

    def _clean_server(self) -> None:
        async def trim_kept() -> None:
            administrator = Administrator(self.databases.dsn_of(None), self.databases.prefix)
            with contextlib.suppress(*FAILURES):
                await trim(administrator)
            administrator.disconnect()

        self.databases.drop_everything()
        if self._key:
            self.databases.run(trim_kept())


def backend_at(url: str) -> Backend:
    return validate({"backends": [url]}).cluster_of()[0]


def address_on(backend: Backend, database: str | None) -> Address:
    return Address.on_backend(backend, database or backend.dbname, backend.user, backend.find_password())


def explicit_url(server: Postgres) -> str:
    """It leaves out nothing by which libpq's variables could lead elsewhere."""
    return f"{server.dsn()}?hostaddr={server.host}"

"""A pooler under test, in front of the clones of one template."""

import contextlib
from collections.abc import Collection, Iterable, Mapping
from typing import Any

from pgherd.config import Settings, Sources, validate
from pgherd.config.patch import merge
from pgherd.herd.credentials import password_for_owner, quick_secret_for_owner
from pgherd.herd.embedded import Embedded
from pgherd.testing.controls import disconnect_clients, wait_for_no_server
from pgherd.testing.faults import Faults
from pgherd.testing.template import Template

CLOSING_SECONDS = 1.0

Patch = Mapping[str, Any]


def settings_for(template: Template, patches: Iterable[Patch], *, quick_logins: bool) -> Settings:
    """The defaults for tests, and then `patches`. Some drivers for Go and Java refuse quick logins."""
    databases = template.databases
    data: dict[str, Any] = {
        "backends": [template.backend_url],
        "listen": {"port": 0},
        "pool": {"mode": "transaction"},
        "workers": {"max": 2},
        "users": {databases.role: {"password": databases.role_password}} if databases.has_role else {},
    }
    for patch in patches:
        data = merge(data, patch)
    given = validate(data)
    data = merge(data, password_for_owner(given) or (quick_secret_for_owner(given) if quick_logins else {}))
    if given.pool.mode != "session":
        data = merge({"pool": {"shuffle": True}}, data)
    return validate(data)


class Stage:
    """A running pooler with its faults."""

    def __init__(self, template: Template, settings: Settings) -> None:
        self._template = template
        self.pooler = Embedded(Sources(overrides=settings.dump(reveal=True, only_given=True)), testing=True)
        self.pooler.start()
        self.faults = self.faults_for(None)

    def faults_for(self, database: str | None) -> Faults:
        template = self._template
        return Faults(self.pooler, template.restart_postgres if template.throwaway else None, database)

    def apply(self, settings: Settings) -> None:
        if self.pooler.settings is not settings:
            self.pooler.run(self.pooler.supervisor.configure(settings))

    def end_disruptions(self) -> None:
        """Undo the faults and the pauses."""
        self.faults.undo()
        pauses = self.pooler.supervisor.pauses
        if pauses.is_paused() or pauses.paused_databases:
            self.pooler.run(self.pooler.resume())

    def redirect(self, names: Collection[str], clone: str) -> None:
        """Have the names that clients use lead to that database."""
        self.pooler.run(self.pooler.configure(databases={name: {"dbname": clone} for name in names}))
        self.evict_holders(names)

    def evict_holders(self, names: Collection[str]) -> None:
        """These names now lead elsewhere. A client that holds a server cannot follow."""
        disconnect_clients(
            self.pooler, lambda client: client.database in names and client.server_pid is not None
        )

    def disconnect(self, name: str) -> None:
        disconnect_clients(self.pooler, lambda client: client.database == name)

    def release(self, clone: str) -> None:
        """Close the server connections to a database, and have it dropped."""
        pooler = self.pooler
        try:
            if pooler.run(pooler.servers()):
                pooler.run(pooler.supervisor.pauses.reconnect(None))  # the look-ups can keep theirs
                with contextlib.suppress(TimeoutError):  # dropping the database ends the rest
                    wait_for_no_server(pooler, lambda server: server.dbname == clone, CLOSING_SECONDS)
        finally:
            self._template.databases.release(clone)

"""The root of the settings."""

from __future__ import annotations

import functools
from typing import Any, Self

from pydantic import model_validator

from pgherd.config.accept import AcceptSettings
from pgherd.config.admin import AdminSettings
from pgherd.config.api import ApiSettings
from pgherd.config.applications import MAX_APPLICATION_TABLES, ApplicationSettings
from pgherd.config.auth import AuthSettings
from pgherd.config.backend import Backend
from pgherd.config.backend_url import BackendUrl, BackendUrls, backends_of
from pgherd.config.base import Name, Section, format_key, setting
from pgherd.config.cluster import ClusterSettings
from pgherd.config.databases import DatabaseName, DatabaseSettings, OtherDatabases, ServerSession
from pgherd.config.limits import LimitsSettings
from pgherd.config.listen import ListenSettings
from pgherd.config.log import LogSettings
from pgherd.config.pool import PoolRules, PoolSettings
from pgherd.config.spare import SpareSettings
from pgherd.config.tls import TlsSettings
from pgherd.config.users import UserSettings
from pgherd.config.workers import WorkersSettings
from pgherd.errors import SettingsError
from pgherd.spare.rules import COUNTING_STRATEGIES


class Settings(Section):
    """All the settings of one pooler."""

    backends: BackendUrls = setting(
        "postgresql://postgres@127.0.0.1:5432", "The nodes of one replication cluster, as libpq URLs."
    )
    listen: ListenSettings = setting(ListenSettings, "Where clients connect.")
    auth: AuthSettings = setting(AuthSettings, "How clients prove who they are.")
    users: dict[Name, UserSettings] = setting(dict, "Users, by name.")
    databases: dict[DatabaseName, DatabaseSettings] = setting(dict, "Databases, as clients name them.")
    other_databases: OtherDatabases = setting(OtherDatabases, "The names that `databases` does not list.")
    applications: dict[Name, ApplicationSettings] = setting(dict, "Applications, by `application_name`.")
    pool: PoolSettings = setting(PoolSettings, "How server connections are shared.")
    workers: WorkersSettings = setting(WorkersSettings, "The processes that serve clients.")
    accept: AcceptSettings = setting(AcceptSettings, "Which workers wait for new connections.")
    spare: SpareSettings = setting(SpareSettings, "How the number of workers follows the load.")
    tls: TlsSettings = setting(TlsSettings, "TLS toward clients.")
    limits: LimitsSettings = setting(LimitsSettings, "What clients may use, before and after they log in.")
    cluster: ClusterSettings = setting(ClusterSettings, "How the backends are watched.")
    admin: AdminSettings = setting(AdminSettings, "The admin database.")
    api: ApiSettings = setting(ApiSettings, "The REST API and the console.")
    log: LogSettings = setting(LogSettings, "What is logged, and how.")

    @model_validator(mode="after")
    def _check_across_sections(self) -> Self:
        if not self.backends:
            raise SettingsError.at("backends", "must have at least one URL")
        if self.auth.method == "cert" and self.auth.hba_file is None and not self.tls.verifies_clients:
            raise SettingsError.at("auth.method", "cert needs TLS, with tls.cert_file and tls.ca_file")
        if self.spare.strategy in COUNTING_STRATEGIES and self.workers.clients_per_worker == 0:
            raise SettingsError.at(
                "spare.strategy",
                f'"{self.spare.strategy}" counts spare workers, and with no client limit every worker is '
                'always spare: use "load", or set workers.clients_per_worker',
            )
        self._check_applications()
        self._check_max_servers()
        names = [backend.name for backend in self.all_backends()]
        for name in self.cluster.weights.keys() - names:
            raise SettingsError.at("cluster.weights", f"{name} is none of the backends: {', '.join(names)}")
        return self

    def _check_applications(self) -> None:
        """A pool that is smaller than the others gives up part of the reserve, and is no reason to refuse."""
        if len(self.applications) > MAX_APPLICATION_TABLES:
            raise SettingsError.at("applications", f"must have at most {MAX_APPLICATION_TABLES} tables")
        reserved = {name: one.reserved_servers for name, one in self.applications.items()}
        layers: list[DatabaseSettings | UserSettings] = [*self.databases.values(), *self.users.values()]
        limits = {"pool.size": max([self.pool.size, *(dict(one.pool)["size"] or 0 for one in layers)])}
        if isinstance(self.pool.backend_limit, int):
            limits["pool.backend_limit"] = self.pool.backend_limit
        for key, limit in limits.items():
            if 0 < limit <= sum(reserved.values()):
                raise SettingsError.at(
                    format_key(("applications", max(reserved, key=reserved.__getitem__), "reserved_servers")),
                    f"the applications reserve {sum(reserved.values())} server connections in all, and "
                    f"{key} is {limit}: leave at least one for the others",
                )

    def _check_max_servers(self) -> None:
        for table in ("databases", "users"):
            for name, entry in getattr(self, table).items():
                min_size = self.pool.min_size if entry.pool.min_size is None else entry.pool.min_size
                if 0 < entry.max_servers < min(min_size, entry.pool.size or self.pool.size):
                    raise SettingsError.at(
                        format_key((table, name, "max_servers")),
                        f"must not be less than the min_size of its pools, which is {min_size}",
                    )

    def dump(self, *, reveal: bool = False, only_given: bool = False) -> dict[str, Any]:
        """As plain data, without what is None. Secrets are masked unless `reveal`."""
        return self.model_dump(
            mode="json", exclude_none=True, exclude_unset=only_given, context={"reveal": reveal}
        )

    def all_urls(self) -> tuple[BackendUrl, ...]:
        return sum((database.backends for database in self.databases.values()), self.backends)

    def all_backends(self) -> tuple[Backend, ...]:
        """Every server that is named anywhere, each once."""
        return backends_of(self.all_urls())

    def cluster_of(self, database: str | None = None) -> tuple[Backend, ...]:
        """The nodes that may serve a database name; with None, those of `backends`."""
        listed = self.databases.get(database or "")
        return backends_of(listed.backends if listed and listed.backends else self.backends)

    def server_session(self, database: str | None) -> ServerSession:
        return self.databases.get(database or "", self.other_databases)

    def pool_layers(self) -> list[dict[str, Any]]:
        """Every `pool` table. What a database or a user leaves to the general one is None."""
        layers = [dict(database.pool) for database in self.databases.values()]
        return [dict(self.pool), *layers, *(dict(user.pool) for user in self.users.values())]

    @functools.cached_property
    def moves_reads(self) -> bool:
        return any(layer["reads"] not in (None, "primary") for layer in self.pool_layers())

    def pool_rules(self, database: str, user: str) -> PoolRules:
        """The settings of one pool: the user's over the database's over the general ones."""
        given = self.pool.model_dump(exclude_unset=True, include=set(PoolRules.model_fields))
        for layer in (self.databases.get(database), self.users.get(user)):
            if layer is not None:
                given |= layer.pool.model_dump(exclude_none=True)
        return PoolRules(**given)

"""The `databases.NAME` tables."""

from typing import Annotated, Literal, Self

from pydantic import AfterValidator, Field, model_validator

from pgherd.config.auth import AuthQueryText
from pgherd.config.backend_url import BackendUrls
from pgherd.config.base import Count, Name, Secret, Section, setting
from pgherd.config.pool import PoolOverrides
from pgherd.errors import SettingsError

RESERVED_DATABASES = ("pgherd", "pgbouncer")
MAX_CONNECT_QUERY = 65536


def _check_not_reserved(name: str) -> str:
    if name in RESERVED_DATABASES:
        raise ValueError("is reserved for the admin database: choose another name, and set its dbname")
    return name


DatabaseName = Annotated[Name, AfterValidator(_check_not_reserved)]


class ServerSession(Section):
    """How a database's server connections begin."""

    server_user: Name | None = setting(
        None, "Every client uses this role on the server, and they all share one pool.", remote=False
    )
    server_password: Secret | None = setting(
        None, "The plain password of `server_user`. No client can log in with it.", remote=False
    )
    connect_query: Annotated[str, Field(max_length=MAX_CONNECT_QUERY)] | None = setting(
        None, "SQL to run on each new server connection. What it sets becomes the default.", remote=False
    )

    @model_validator(mode="after")
    def _check_password_has_user(self) -> Self:
        if self.server_password is not None and self.server_user is None:
            raise SettingsError.at("server_password", "needs a server_user")
        return self


class OtherDatabases(ServerSession):
    """The names that `databases` does not list. Each goes to the same name on the primary."""

    allow: bool = setting(True, "Whether clients may use names that `databases` does not list.", remote=False)


class DatabaseSettings(ServerSession):
    """One database, as clients name it."""

    dbname: Name | None = setting(None, "Its name on the server, if that is another.")
    target: Literal["primary", "standby", "prefer-standby"] = setting("primary", "Which nodes serve it.")
    backends: BackendUrls = setting((), "The nodes of its own cluster, if it is not on `backends`.")
    auth_query: AuthQueryText | None = setting(None, "Its own `auth.query`.", remote=False)
    auth_user: Name | None = setting(
        None, "The role that looks up its users, in place of the URL's user.", remote=False
    )
    auth_dbname: Name | None = setting(
        None,
        "Where its users are looked up. With either of those two, the default is this one.",
        remote=False,
    )
    max_clients: Count = setting(0, "The most clients of this database.")
    max_servers: Count = setting(0, "The most server connections of this database, over all of its pools.")
    pool: PoolOverrides = setting(PoolOverrides, "Pool settings for this database.")

    @property
    def has_own_lookups(self) -> bool:
        return bool(self.auth_query or self.auth_user or self.auth_dbname)

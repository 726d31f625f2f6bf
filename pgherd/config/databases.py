"""The `databases.NAME` tables."""

from typing import Annotated, Literal

from pydantic import AfterValidator

from pgherd.config.auth import AuthQueryText
from pgherd.config.backend_url import BackendUrls
from pgherd.config.base import Count, Name, Section, setting
from pgherd.config.pool import PoolOverrides

RESERVED_DATABASES = ("pgherd", "pgbouncer")


def _check_not_reserved(name: str) -> str:
    if name in RESERVED_DATABASES:
        raise ValueError("is reserved for the admin database: choose another name, and set its dbname")
    return name


DatabaseName = Annotated[Name, AfterValidator(_check_not_reserved)]


class DatabaseSettings(Section):
    """One database, as clients name it. Any other name goes to the same name on the primary."""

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
    pool: PoolOverrides = setting(PoolOverrides, "Pool settings for this database.")

    @property
    def has_own_lookups(self) -> bool:
        return bool(self.auth_query or self.auth_user or self.auth_dbname)

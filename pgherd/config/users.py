"""The `users.NAME` tables."""

from pgherd.config.base import Count, FilePath, Secret, Section, setting
from pgherd.config.pool import PoolOverrides


class UserSettings(Section):
    """One user. The secrets of those not listed are looked up on the server."""

    password: Secret | None = setting(
        None, "A plain password, an md5 hash or a SCRAM secret. Over REST it must be the role's own."
    )
    server_password_file: FilePath | None = setting(
        None, "A file with the password to give the server; it may change while pgherd runs.", remote=False
    )
    server_password_command: Secret | None = setting(
        None, "As `auth.server_password_command`, for this user.", remote=False
    )
    max_clients: Count = setting(0, "The most clients of this user.")
    max_servers: Count = setting(0, "The most server connections of this user, over all of its pools.")
    pool: PoolOverrides = setting(PoolOverrides, "Pool settings for this user; they win over a database's.")

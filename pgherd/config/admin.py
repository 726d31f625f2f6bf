"""The `admin` section."""

from pgherd.config.base import Positive, Section, TextList, setting


class AdminSettings(Section):
    """The database `pgherd` or `pgbouncer`, which answers PgBouncer's commands."""

    users: TextList = setting((), "Users who may give every command.", remote=False)
    stats_users: TextList = setting((), "Users who may give only the SHOW commands.", remote=False)
    max_clients: Positive = setting(64, "The most clients of the admin database.")

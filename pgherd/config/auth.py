"""The `auth` section."""

from typing import Literal

from pgherd.config.base import FilePath, Section, setting


class AuthSettings(Section):
    """How clients prove who they are."""

    method: Literal["scram-sha-256", "md5", "cert", "passthrough", "trust"] = setting(
        "scram-sha-256", "The method for all clients, unless there is an `hba_file`.", remote=False
    )
    hba_file: FilePath | None = setting(None, "Rules in the format of `pg_hba.conf`.", remote=False)

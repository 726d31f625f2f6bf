"""The `auth` section."""

from __future__ import annotations

import ipaddress
from typing import Annotated, Literal

from pydantic import AfterValidator, Field

from pgherd.config.base import Duration, FilePath, Secret, Section, TextList, setting

DEFAULT_QUERY = "SELECT rolname, rolpassword FROM pg_authid WHERE rolname = $1"


def _check_networks(networks: tuple[str, ...]) -> tuple[str, ...]:
    for network in networks:
        try:
            ipaddress.ip_network(network, strict=False)
        except ValueError:
            raise ValueError(
                f'must list addresses or networks, such as "10.0.0.0/8", not {network!r}'
            ) from None
    return networks


def _check_query(query: str) -> str:
    if "$1" not in query:
        raise ValueError("must take the user's name as $1")
    return query


AuthQueryText = Annotated[str, AfterValidator(_check_query)]


class AuthSettings(Section):
    """How clients prove who they are."""

    method: Literal["scram-sha-256", "md5", "cert", "passthrough", "trust", "ldap", "pam", "gss", "oauth"] = (
        setting(
            "scram-sha-256",
            "The method for all clients, unless there is an `hba_file`. `trust` admits only local ones.",
            remote=False,
        )
    )
    options: Secret | None = setting(
        None, "The options of that method, written as at the end of a rule.", remote=False
    )
    hba_file: FilePath | None = setting(None, "Rules in the format of `pg_hba.conf`.", remote=False)
    ident_file: FilePath | None = setting(
        None, "The maps that rules name, in the format of `pg_ident.conf`.", remote=False
    )
    users_file: FilePath | None = setting(
        None, "Users and their secrets, in the format of PgBouncer's `userlist.txt`.", remote=False
    )
    lookup: bool = setting(True, "Look up on the server the secrets that are not listed.", remote=False)
    query: AuthQueryText = setting(
        DEFAULT_QUERY,
        "Finds the secret of user `$1`, as the second column of one row.",
        remote=False,
    )
    cache_ttl: Duration = setting(
        "2s",
        "How long a looked-up secret, a host name or an accepted password is remembered.",
        remote=False,
    )
    timeout: Annotated[Duration, Field(gt=0)] = setting(
        "10s", "How long a login waits for LDAP, PAM, an OAuth issuer or a name server.", remote=False
    )
    ca_file: FilePath | None = setting(
        None, "Authorities for LDAP servers and OAuth issuers, in place of the system's.", remote=False
    )
    keytab_file: FilePath | None = setting(
        None, "The keys of the pooler's Kerberos principal, in place of the system's keytab.", remote=False
    )
    server_password_command: Secret | None = setting(
        None, "A shell command that prints the password for `$PGUSER` on `$PGHOST`:`$PGPORT`.", remote=False
    )
    server_password_ttl: Annotated[Duration, Field(ge=2)] = setting(
        "5min", "How long such a password may be used. It is renewed after half of that.", remote=False
    )
    proxy_from: Annotated[TextList, AfterValidator(_check_networks)] = setting(
        (), "Networks of load balancers, whose connections begin with a PROXY protocol header.", remote=False
    )

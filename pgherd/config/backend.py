"""One PostgreSQL server, and the terms on which the supervisor and the workers alike may talk to it."""

import hashlib
import os
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

from pgherd.config.passfile import find_in_passfile

SOCKET_DIRS = ("/var/run/postgresql", "/tmp")


class TlsFiles(NamedTuple):
    roots: str | None  # or "system"
    revoked: str | None
    chain: str | None
    key: str | None


def _libpq_default(name: str) -> str | None:
    path = os.path.expanduser(f"~/.postgresql/{name}")
    return path if os.path.exists(path) else None


@dataclass(frozen=True)
class Backend:
    host: str  # a name, an address, or the directory of a unix socket
    port: int
    user: str
    dbname: str = "postgres"  # for the supervisor's own connections
    hostaddr: str | None = None  # connect here; `host` is then only for TLS and the password file
    password: str | None = field(default=None, repr=False)  # the URL's own; see find_password()
    passfile: str | None = None
    connect_timeout: float = 5.0
    application_name: str | None = None
    sslmode: str = "prefer"
    sslrootcert: str | None = None
    sslcert: str | None = None
    sslkey: str | None = None
    sslpassword: str | None = field(default=None, repr=False)
    sslcrl: str | None = None
    sslnegotiation: str = "postgres"
    ssl_min_protocol_version: str = "TLSv1.2"
    channel_binding: str = "prefer"
    require_auth: str | None = None
    options: str | None = None
    keepalives: int = 1
    keepalives_idle: int = 30  # seconds; for this and the next three, 0 is the system's default
    keepalives_interval: int = 10  # seconds
    keepalives_count: int = 3
    tcp_user_timeout: int = 120_000  # milliseconds
    # False for a host that was added over REST: it may be given no secret but the URL's own password.
    stored_secrets: bool = True

    @property
    def is_unix(self) -> bool:
        return self.hostaddr is None and self.host.startswith("/")

    @property
    def socket_path(self) -> str:
        return f"{self.host}/.s.PGSQL.{self.port}"

    @property
    def name(self) -> str:
        host = self.hostaddr or self.host
        return f"[{host}]:{self.port}" if ":" in host else f"{host}:{self.port}"

    @property
    def id(self) -> int:
        """The same in every run and release, never 0, and exact as a JSON number."""
        digest = hashlib.sha256(self.name.encode()).digest()
        return int.from_bytes(digest[:6], "big") + 1

    @property
    def passfile_path(self) -> str:
        return os.path.expanduser(self.passfile or os.environ.get("PGPASSFILE") or "~/.pgpass")

    def find_password(self) -> str | None:
        """The password of the URL's user: from the URL, PGPASSWORD or the password file, as libpq does."""
        if self.password or not self.stored_secrets:
            return self.password or None
        if password := os.environ.get("PGPASSWORD"):
            return password
        hosts = {self.host, "localhost"} if self.host in SOCKET_DIRS else {self.host}
        return find_in_passfile(
            Path(self.passfile_path), hosts=hosts, port=self.port, dbname=self.dbname, user=self.user
        )

    def find_tls_files(self) -> TlsFiles:
        """Those that the URL names, or else those in ~/.postgresql, as libpq does."""
        roots = self.sslrootcert or _libpq_default("root.crt")
        revoked = (self.sslcrl or _libpq_default("root.crl")) if roots else None
        chain = self.sslcert or (_libpq_default("postgresql.crt") if self.stored_secrets else None)
        key = (self.sslkey or _libpq_default("postgresql.key") or chain) if chain else None
        return TlsFiles(roots, revoked, chain, key)

    def names_auth(self, method: str) -> bool:
        """Whether `require_auth` lists this method."""
        return method in (self.require_auth or "").split(",")

    def allows_auth(self, method: str) -> bool:
        if self.require_auth and not self.require_auth.startswith("!"):
            return self.names_auth(method)
        return not self.names_auth(f"!{method}")

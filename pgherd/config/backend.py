"""One PostgreSQL server, and the terms on which the supervisor and the workers alike may talk to it."""

import glob
import hashlib
import os
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import NamedTuple

from pgherd.config.passfile import find_in_passfile

SOCKET_DIRS = ("/var/run/postgresql", "/tmp")


class TlsFiles(NamedTuple):
    roots: str | None  # or "system"
    revoked: tuple[str, ...]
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
    password: str | None = field(default=None, repr=False)  # see find_password()
    passfile: str | None = None
    connect_timeout: float = 5.0
    application_name: str | None = None
    sslmode: str = "prefer"
    sslrootcert: str | None = None
    sslcert: str | None = None
    sslkey: str | None = None
    sslpassword: str | None = field(default=None, repr=False)
    sslcrl: str | None = None
    sslcrldir: str | None = None
    sslcertmode: str = "allow"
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
    host_as_written: str = ""  # for the password file, which minds its case
    names_user: bool = True  # or else `user` is the one that pgherd runs as
    names_dbname: bool = True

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
        return os.path.expanduser(self.passfile or "~/.pgpass")

    def as_user(self, user: str | None) -> "Backend":
        """The URL's password is its own user's alone."""
        return (
            replace(self, user=user, password=None, names_user=True) if user and user != self.user else self
        )

    def find_password(self) -> str | None:
        """The password of the URL's user: from the URL, the environment or the password file."""
        if self.password or not self.stored_secrets:
            return self.password
        aliases = {"localhost"} if self.host in SOCKET_DIRS else set()
        # libpq's default database is the user's namesake, while ours is where the checks really go.
        as_libpq = {self.host_as_written, *aliases}, self.dbname if self.names_dbname else self.user
        as_used = {self.host_as_written, self.host, *aliases}, self.dbname
        return find_in_passfile(Path(self.passfile_path), [as_libpq, as_used], port=self.port, user=self.user)

    def find_tls_files(self) -> TlsFiles:
        """Those that are named, or else those in ~/.postgresql, as libpq does."""
        roots = self.sslrootcert or _libpq_default("root.crt")
        chain = self.sslcert or (_libpq_default("postgresql.crt") if self.stored_secrets else None)
        if self.sslcertmode == "disable":
            chain = None
        key = (self.sslkey or _libpq_default("postgresql.key") or chain) if chain else None
        return TlsFiles(roots, self._find_revocation_lists() if roots else (), chain, key)

    def _find_revocation_lists(self) -> tuple[str, ...]:
        if not self.sslcrldir:
            return tuple(filter(None, [self.sslcrl or _libpq_default("root.crl")]))
        # Under the names that `openssl rehash` gives. With none, the pattern stands for the missing file.
        pattern = os.path.join(glob.escape(self.sslcrldir), "*.r[0-9]*")
        return tuple(filter(None, [self.sslcrl, *sorted(glob.glob(pattern))])) or (pattern,)

    def names_auth(self, method: str) -> bool:
        """Whether `require_auth` lists this method."""
        return method in (self.require_auth or "").split(",")

    def allows_auth(self, method: str) -> bool:
        # A server's trust in our address is as good as a stored secret.
        needs_naming = method == "none" and not self.stored_secrets
        if needs_naming or (self.require_auth and not self.require_auth.startswith("!")):
            return self.names_auth(method)
        return not self.names_auth(f"!{method}")

"""Where a driver connects, and as whom."""

from dataclasses import dataclass, field
from typing import Any, Self
from urllib.parse import quote, urlencode

from pgherd.config import Backend

_TLS_PARAMETERS = ("sslrootcert", "sslcert", "sslkey", "sslpassword", "sslcrl")


@dataclass(frozen=True)
class Address:
    host: str
    port: int
    dbname: str
    user: str
    password: str | None = field(repr=False)
    tls: dict[str, str] = field(default_factory=dict, repr=False)

    @classmethod
    def on_backend(cls, backend: Backend, dbname: str, user: str, password: str | None) -> Self:
        tls = {name: value for name in _TLS_PARAMETERS if (value := getattr(backend, name))}
        if backend.sslmode != "prefer":
            tls["sslmode"] = backend.sslmode
        # Only libpq knows `hostaddr`, so the name is kept only where the certificate is checked against it.
        host = backend.host if backend.sslmode == "verify-full" else backend.hostaddr or backend.host
        return cls(host, backend.port, dbname, user, password, tls)

    def params(self) -> dict[str, Any]:
        """Under libpq's names."""
        given = {"host": self.host, "port": self.port, "dbname": self.dbname, "user": self.user}
        return given | ({"password": self.password} if self.password else {}) | self.tls

    def url(self, scheme: str = "postgresql") -> str:
        credentials = ":".join(quote(part, safe="") for part in (self.user, self.password) if part)
        query = dict(self.tls)
        if self.host.startswith("/"):
            place = ""
            query |= {"host": self.host, "port": str(self.port)}
        else:
            place = f"[{self.host}]:{self.port}" if ":" in self.host else f"{self.host}:{self.port}"
        tail = f"?{urlencode(query, quote_via=quote)}" if query else ""
        return f"{scheme}://{credentials}@{place}/{quote(self.dbname, safe='')}{tail}"

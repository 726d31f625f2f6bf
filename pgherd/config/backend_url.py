"""Backend URLs, in libpq's form. Messages never quote a URL, since it may hold a password."""

from __future__ import annotations

import difflib
import os
import pwd
import re
from typing import Annotated, Any
from urllib.parse import unquote

from pydantic import BeforeValidator, GetCoreSchemaHandler, SerializationInfo
from pydantic_core import core_schema

from pgherd.config.backend import SOCKET_DIRS, Backend
from pgherd.config.base import MASK, MAX_COUNT, NAME_BYTES, parse_duration, reveals

DEFAULT_PORT = 5432
MAX_SOCKET_PATH = 107

# From the weakest to the strongest.
CHOICES = {
    "sslmode": ("disable", "allow", "prefer", "require", "verify-ca", "verify-full"),
    "channel_binding": ("disable", "prefer", "require"),
    "sslnegotiation": ("postgres", "direct"),
    "ssl_min_protocol_version": ("TLSv1.2", "TLSv1.3"),
    "stored_secrets": ("off", "on"),
}
FILE_PARAMETERS = ("passfile", "sslrootcert", "sslcert", "sslkey", "sslcrl")
_TEXT_PARAMETERS = (
    "user",
    "password",
    "dbname",
    "sslpassword",
    "require_auth",
    "application_name",
    "options",
)
# With the highest value that Linux takes.
_NUMBER_PARAMETERS = {
    "keepalives": 1,
    "keepalives_idle": 32767,
    "keepalives_interval": 32767,
    "keepalives_count": 127,
    "tcp_user_timeout": MAX_COUNT,
}
_PLACE_PARAMETERS = ("host", "hostaddr", "port")
_PARAMETERS = (
    *CHOICES,
    *FILE_PARAMETERS,
    *_TEXT_PARAMETERS,
    *_NUMBER_PARAMETERS,
    *_PLACE_PARAMETERS,
    "connect_timeout",
)
# Those of workers' connections, which have one set for each server.
_TERMS = [name for name in _PARAMETERS if name.startswith("ssl")] + [
    "channel_binding",
    "require_auth",
    "options",
]
_AUTH_METHODS = ("password", "md5", "scram-sha-256", "none", "gss", "sspi")

_URL = re.compile(
    r"(?i:postgres(?:ql)?)://(?:(?P<user>[^:/?@]*)(?::(?P<password>[^/]*))?@)?"
    r"(?P<hosts>[^/?@]*)(?:/(?P<dbname>[^?@]*))?(?:\?(?P<query>.*))?",
    re.DOTALL,
)
_HOST = re.compile(r"(?:\[(?P<bracketed>[^\]]+)\]|(?P<plain>[^:\[\]]*))(?::(?P<port>[^:]*))?")


def _decode(text: str) -> str:
    if re.search(r"%(?![0-9a-fA-F]{2})|%00", text):
        raise ValueError("has a bad percent escape: write a literal % as %25")
    try:
        return unquote(text, errors="strict")
    except UnicodeDecodeError:
        raise ValueError("has percent escapes that are not UTF-8") from None


def _parse_query(query: str) -> dict[str, str]:
    parameters = {}
    for pair in filter(None, query.split("&")):
        name, equals, value = pair.partition("=")
        if not equals or not re.fullmatch(r"[a-zA-Z_]+", name):
            raise ValueError("has a parameter that is not NAME=VALUE: write & in a password as %26")
        value = _decode(value)
        if name not in _PARAMETERS:
            close = difflib.get_close_matches(name.lower(), _PARAMETERS, n=1, cutoff=0.75)
            hint = f"did you mean {close[0]}?" if close else f"pgherd knows {', '.join(sorted(_PARAMETERS))}"
            raise ValueError(f"has the unknown parameter {name}; {hint}")
        if name in CHOICES and value not in CHOICES[name]:
            raise ValueError(f"{name} must be one of {', '.join(CHOICES[name])}")
        parameters[name] = value
    return parameters


def _parse_port(text: str) -> int:
    if not text:
        return DEFAULT_PORT
    if not re.fullmatch(r"[0-9]{1,5}", text) or not 0 < int(text) < 65536:
        raise ValueError("the port must be from 1 to 65535 (in a password, write / as %2F)")
    return int(text)


def _check_host(host: str, port: int) -> str:
    if not host:
        return next((path for path in SOCKET_DIRS if os.path.isdir(path)), SOCKET_DIRS[-1])
    if host.startswith("/"):
        if len(f"{host}/.s.PGSQL.{port}".encode()) > MAX_SOCKET_PATH:
            raise ValueError(f"the path of its unix socket is longer than {MAX_SOCKET_PATH} bytes")
        return os.path.normpath(host)
    if not re.fullmatch(r"[\w.:%-]{1,253}", host):
        raise ValueError("the host must be a name, an address, or the absolute path of a socket's directory")
    return host.lower()


def _parse_places(authority: str, parameters: dict[str, str]) -> list[tuple[str, str | None, int]]:
    """Each host, with its address and port. Takes the parameters that override them out of `parameters`."""
    hosts, ports = [], []
    for part in authority.split(","):
        match = _HOST.fullmatch(part)
        if match is None:
            raise ValueError("has a malformed host: write an IPv6 address in brackets, as in [::1]:5432")
        hosts.append(_decode(match["bracketed"] or match["plain"]))
        ports.append(match["port"] or "")
    if "host" in parameters:
        hosts = parameters.pop("host").split(",")
    if "port" in parameters:
        ports = parameters.pop("port").split(",")
    addresses = parameters.pop("hostaddr").split(",") if "hostaddr" in parameters else [""] * len(hosts)
    if hosts == [""]:
        hosts = addresses
    if len(ports) == 1:
        ports *= len(hosts)
    if not len(hosts) == len(ports) == len(addresses):
        raise ValueError("must have as many ports and addresses as hosts")
    return [
        (_check_host(host, port), _check_host(address, port) if address else None, port)
        for host, address, port in zip(hosts, addresses, map(_parse_port, ports), strict=True)
    ]


def _default_user() -> str:
    try:
        return os.environ.get("PGUSER") or pwd.getpwuid(os.getuid()).pw_name
    except KeyError:
        return "postgres"


def _check_require_auth(text: str) -> None:
    methods = text.split(",")
    negation = "!" if text.startswith("!") else ""
    if not set(methods) <= {negation + method for method in _AUTH_METHODS}:
        raise ValueError(f"require_auth must list some of {', '.join(_AUTH_METHODS)}, all or none with !")


def _read_numbers(options: dict[str, Any]) -> None:
    for name, most in _NUMBER_PARAMETERS.items():
        if name in options:
            if not re.fullmatch(r"[0-9]{1,10}", options[name]) or int(options[name]) > most:
                raise ValueError(f"{name} must be a whole number from 0 to {most}")
            options[name] = int(options[name])
    if "connect_timeout" in options:
        try:
            options["connect_timeout"] = parse_duration(options["connect_timeout"])
        except ValueError as error:
            raise ValueError(f"connect_timeout {error}") from None


def _parse_backends(url: re.Match[str]) -> tuple[Backend, ...]:
    given = {name: _decode(url[name]) for name in ("user", "password", "dbname") if url[name]}
    given |= _parse_query(url["query"] or "")
    places = _parse_places(url["hosts"], given)

    options: dict[str, Any] = {"user": _default_user()} | {name: text for name, text in given.items() if text}
    if any(len(options.get(name, "").encode()) > NAME_BYTES for name in ("user", "dbname")):
        raise ValueError(f"its user and database must have at most {NAME_BYTES} bytes")
    _read_numbers(options)
    if "require_auth" in options:
        _check_require_auth(options["require_auth"])
    options["stored_secrets"] = options.get("stored_secrets") != "off"
    if (
        options.get("sslrootcert") == "system"
        and options.setdefault("sslmode", "verify-full") != "verify-full"
    ):
        raise ValueError("sslrootcert=system needs sslmode=verify-full")
    if options.get("sslnegotiation") == "direct" and options.get("sslmode") not in CHOICES["sslmode"][3:]:
        raise ValueError("sslnegotiation=direct needs sslmode=require or stronger")
    return tuple(Backend(host=host, hostaddr=address, port=port, **options) for host, address, port in places)


class BackendUrl:
    """A parsed URL. It prints with its passwords masked."""

    def __init__(self, text: str) -> None:
        self._text = text.strip()
        url = _URL.fullmatch(self._text)
        if url is None:
            raise ValueError(
                "must be a URL such as postgresql://user@host:5432/dbname, with / and @ in a password "
                "written as %2F and %40"
            )
        self.backends = _parse_backends(url)  # several, if it lists several hosts
        names_database = url["dbname"] or re.search(r"(^|&)dbname=[^&]", url["query"] or "")
        self.dbname = self.backends[0].dbname if names_database else None

        masked = self._text
        if url["password"]:
            masked = masked[: url.start("password")] + MASK + masked[url.end("password") :]
        self._masked = re.sub(r"([?&](?:ssl)?password=)[^&]+", rf"\g<1>{MASK}", masked)
        self._has_query = url["query"] is not None

    def reveal(self) -> str:
        return self._text

    def with_parameter(self, name: str, value: str) -> BackendUrl:
        return BackendUrl(f"{self._text}{'&' if self._has_query else '?'}{name}={value}")

    def __str__(self) -> str:
        return self._masked

    def __repr__(self) -> str:
        return f"BackendUrl({self._masked!r})"

    def __eq__(self, other: object) -> bool:
        return isinstance(other, BackendUrl) and other._text == self._text

    def __hash__(self) -> int:
        return hash(self._text)

    @classmethod
    def __get_pydantic_core_schema__(cls, _source: Any, _handler: GetCoreSchemaHandler) -> Any:
        def parse(text: str) -> BackendUrl:
            url = cls(text)
            if any(MASK in (backend.password, backend.sslpassword) for backend in url.backends):
                raise ValueError(
                    "has a masked password, which is kept only if the URL is otherwise unchanged"
                )
            return url

        def dump(url: BackendUrl, info: SerializationInfo) -> str:
            return url.reveal() if reveals(info) else str(url)

        text = core_schema.str_schema()
        serializer = core_schema.plain_serializer_function_ser_schema(dump, info_arg=True, return_schema=text)
        return core_schema.no_info_after_validator_function(parse, text, serialization=serializer)


def split_urls(value: Any) -> Any:
    """A list of texts, from one text with commas or from a list. Anything else is left to validation."""
    if isinstance(value, str):
        return [url for url in re.split(r"[,\s]+(?=(?i:postgres(?:ql)?)://)", value.strip()) if url]
    if isinstance(value, list | tuple):
        return [url.reveal() if isinstance(url, BackendUrl) else url for url in value]
    return value


BackendUrls = Annotated[tuple[BackendUrl, ...], BeforeValidator(split_urls)]


def overruled_parameters(urls: tuple[BackendUrl, ...]) -> dict[str, str]:
    """By its name, a sentence for each server of which a later URL asks other terms than the first."""
    first = {backend.id: backend for backend in backends_of(urls)}
    sentences = {}
    for backend in (backend for url in urls for backend in url.backends):
        unstated = Backend(backend.host, backend.port, backend.user)
        lost = [
            name
            for name in _TERMS
            if getattr(backend, name) not in (getattr(unstated, name), getattr(first[backend.id], name))
        ]
        if lost:
            sentences[backend.name] = (
                f"Clients reach {backend.name} as its first URL says, "
                f"so a later URL's {', '.join(lost)} cannot apply to them."
            )
    return sentences


def backends_of(urls: tuple[BackendUrl, ...]) -> tuple[Backend, ...]:
    """The servers that the URLs name, each once. The first URL that names one says how to reach it."""
    by_id: dict[int, Backend] = {}
    for url in urls:
        for backend in url.backends:
            by_id.setdefault(backend.id, backend)
    return tuple(by_id.values())

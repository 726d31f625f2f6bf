"""Backend URLs, in libpq's form, each resolved once against the environment.

Messages never quote a URL, since it may hold a password."""

from __future__ import annotations

import dataclasses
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
from pgherd.config.libpq_defaults import Default, default_parameters, default_settings

DEFAULT_PORT = 5432
MAX_SOCKET_PATH = 107

# From the weakest to the strongest.
CHOICES = {
    "sslmode": ("disable", "allow", "prefer", "require", "verify-ca", "verify-full"),
    "channel_binding": ("disable", "prefer", "require"),
    "sslnegotiation": ("postgres", "direct"),
    "ssl_min_protocol_version": ("TLSv1.2", "TLSv1.3"),
    "sslcertmode": ("disable", "allow"),
    "stored_secrets": ("off", "on"),
}
# libpq's parameters on which pgherd has no choice, with the values that come to what it does.
_FIXED = {
    "gssencmode": ("disable", "prefer"),
    "load_balance_hosts": ("disable",),
    "max_protocol_version": ("3.0", "3.2", "latest"),
    "min_protocol_version": ("3.0",),
    "ssl_max_protocol_version": ("TLSv1.3",),
    "sslcompression": ("0",),
    "sslsni": ("1",),
    "target_session_attrs": ("any",),
}
FILE_PARAMETERS = ("passfile", "sslrootcert", "sslcert", "sslkey", "sslcrl", "sslcrldir")
# A host with stored_secrets=off takes these from its URL alone.
_SECRET_PARAMETERS = ("password", "passfile", "sslcert", "sslkey", "sslpassword")
_TEXT_PARAMETERS = (
    "user",
    "password",
    "dbname",
    "sslpassword",
    "require_auth",
    "application_name",
    "options",
    "client_encoding",
    "requirepeer",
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
    *_FIXED,
    *FILE_PARAMETERS,
    *_TEXT_PARAMETERS,
    *_NUMBER_PARAMETERS,
    *_PLACE_PARAMETERS,
    "connect_timeout",
)
# Those of workers' connections, which have one set for each server.
_TERMS = [name for name in _PARAMETERS if name.startswith("ssl") and name not in _FIXED] + [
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


def _check_require_auth(text: str) -> None:
    methods = text.split(",")
    negation = "!" if text.startswith("!") else ""
    if not set(methods) <= {negation + method for method in _AUTH_METHODS}:
        raise ValueError(f"require_auth must list some of {', '.join(_AUTH_METHODS)}, all or none with !")


def _read_parameter(name: str, text: str) -> Any:
    """An empty text stands for pgherd's own default."""
    if name not in _PARAMETERS:
        close = difflib.get_close_matches(name.lower(), _PARAMETERS, n=1, cutoff=0.75)
        hint = f"did you mean {close[0]}?" if close else f"pgherd knows {', '.join(sorted(_PARAMETERS))}"
        raise ValueError(f"has the unknown parameter {name}; {hint}")
    if name in ("ssl_min_protocol_version", "ssl_max_protocol_version"):
        text = text.lower().replace("tlsv", "TLSv")
    elif name in CHOICES and not text:
        raise ValueError(f"{name} must be one of {', '.join(CHOICES[name])}")
    if not text:
        return text
    if name in CHOICES and text not in CHOICES[name]:
        raise ValueError(f"{name} must be one of {', '.join(CHOICES[name])}")
    if name in _FIXED and text not in _FIXED[name]:
        raise ValueError(f"pgherd can honour {name} only if it is {' or '.join(_FIXED[name])}")
    if name == "client_encoding" and text == "auto":
        raise ValueError("pgherd cannot honour client_encoding=auto: name the encoding")
    if name in ("user", "dbname") and len(text.encode()) > NAME_BYTES:
        raise ValueError(f"its user and database must have at most {NAME_BYTES} bytes")
    if name == "require_auth":
        _check_require_auth(text)
    elif name == "port":
        for port in text.split(","):
            _parse_port(port)
    elif name in _NUMBER_PARAMETERS:
        if not re.fullmatch(r"[0-9]{1,10}", text) or int(text) > _NUMBER_PARAMETERS[name]:
            raise ValueError(f"{name} must be a whole number from 0 to {_NUMBER_PARAMETERS[name]}")
        return int(text)
    elif name == "connect_timeout":
        try:
            return parse_duration(text)
        except ValueError as error:
            raise ValueError(f"connect_timeout {error}") from None
    return text


def _read_default(name: str, default: Default) -> Any:
    try:
        return _read_parameter(name, default.value)
    except ValueError as error:
        raise ValueError(f"{default.origin}: {error}") from None


def _parse_query(query: str) -> dict[str, str]:
    parameters = {}
    for pair in filter(None, query.split("&")):
        name, equals, value = pair.partition("=")
        if not equals or not re.fullmatch(r"[a-zA-Z_]+", name):
            raise ValueError("has a parameter that is not NAME=VALUE: write & in a password as %26")
        parameters[name] = _decode(value)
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


def _parse_authority(authority: str) -> dict[str, str]:
    hosts, ports = [], []
    for part in authority.split(","):
        match = _HOST.fullmatch(part)
        if match is None:
            raise ValueError("has a malformed host: write an IPv6 address in brackets, as in [::1]:5432")
        hosts.append(_decode(match["bracketed"] or match["plain"]))
        ports.append(match["port"] or "")
    return {name: text for name, text in (("host", ",".join(hosts)), ("port", ",".join(ports))) if text}


def _take_places(parameters: dict[str, Any]) -> list[dict[str, Any]]:
    """The fields of each host. Their parameters are taken out."""
    hosts, addresses, ports = (parameters.pop(name, "").split(",") for name in _PLACE_PARAMETERS)
    hosts = [""] * len(addresses) if hosts == [""] else hosts
    addresses = [""] * len(hosts) if addresses == [""] else addresses
    if len(ports) == 1:
        ports *= len(hosts)
    if not len(hosts) == len(ports) == len(addresses):
        raise ValueError("must have as many ports and addresses as hosts, counting PGPORT and PGHOSTADDR")
    return [
        {
            "host": _check_host(host or address, port),
            "host_as_written": host or address,
            "hostaddr": _check_host(address, port) if address else None,
            "port": port,
        }
        for host, address, port in zip(hosts, addresses, map(_parse_port, ports), strict=True)
    ]


def _system_user() -> str:
    try:
        return pwd.getpwuid(os.geteuid()).pw_name
    except KeyError:
        return "postgres"


def _stated_parameters(url: re.Match[str]) -> dict[str, Any]:
    stated = {name: _decode(url[name]) for name in ("user", "password", "dbname") if url[name]}
    stated |= _parse_authority(url["hosts"]) | _parse_query(url["query"] or "")
    return {name: _read_parameter(name, text) for name, text in stated.items()}


def _add_settings(parameters: dict[str, Any]) -> None:
    """Those that libpq sends beside `options` go at its end, where they win likewise."""
    settings = default_settings(os.environ)
    if encoding := parameters.pop("client_encoding", None):
        settings["client_encoding"] = encoding
    switches = [re.sub(r"([\s\\])", r"\\\1", f"--{name}={value}") for name, value in settings.items()]
    parameters["options"] = " ".join(filter(None, [parameters.get("options"), *switches])) or None


def _resolve(stated: dict[str, Any]) -> tuple[Backend, ...]:
    stored_secrets = stated.get("stored_secrets") != "off"
    defaults = {
        name: _read_default(name, default)
        for name, default in default_parameters(os.environ).items()
        if name not in stated and (stored_secrets or name not in _SECRET_PARAMETERS)
    }
    parameters = {
        name: value for name, value in (defaults | stated).items() if value != "" and name not in _FIXED
    }
    places = _take_places(parameters)
    _add_settings(parameters)
    parameters |= {
        "stored_secrets": stored_secrets,
        "names_user": "user" in parameters,
        "names_dbname": "dbname" in parameters,
        "user": parameters.get("user") or _system_user(),
    }
    if (
        parameters.get("sslrootcert") == "system"
        and parameters.setdefault("sslmode", "verify-full") != "verify-full"
    ):
        raise ValueError("sslrootcert=system needs sslmode=verify-full")
    if (
        parameters.get("sslnegotiation") == "direct"
        and parameters.get("sslmode") not in CHOICES["sslmode"][3:]
    ):
        raise ValueError("sslnegotiation=direct needs sslmode=require or stronger")
    required_peer = parameters.pop("requirepeer", None)
    backends = tuple(Backend(**place, **parameters) for place in places)
    if required_peer and any(backend.is_unix for backend in backends):
        raise ValueError(
            "pgherd cannot honour requirepeer (PGREQUIREPEER): guard the socket's directory instead"
        )
    return backends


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
        stated = _stated_parameters(url)
        self.backends = _resolve(stated)  # several, if it lists several hosts
        self.stated = {name for name, value in stated.items() if value != ""}  # and so not the environment's
        self.dbname = self.backends[0].dbname if "dbname" in self.stated else None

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
    """By its name, a sentence for each server of which a URL asks other terms than those in force."""
    in_force = {backend.id: backend for backend in backends_of(urls)}
    sentences = {}
    for url, backend in ((each, backend) for each in urls for backend in each.backends):
        stated = (name for name in _TERMS if name in url.stated)
        if lost := [name for name in stated if getattr(backend, name) != getattr(in_force[backend.id], name)]:
            sentences[backend.name] = (
                f"Clients reach {backend.name} on one set of terms, the strictest of its URLs, "
                f"so one URL's {', '.join(lost)} cannot apply to them."
            )
    return sentences


def _strength(backend: Backend, name: str) -> int:
    return CHOICES[name].index(getattr(backend, name))


def _verification(backend: Backend) -> tuple[int, bool]:
    return _strength(backend, "sslmode"), bool(backend.sslrootcert)


def _tighten(first: Backend, later: Backend) -> Backend:
    """So that no URL's clients get less protection than it asks for."""
    names = []
    if not (first.require_auth or later.names_auth("none") or later.names_auth("password")):
        names.append("require_auth")
    if later.sslmode in CHOICES["sslmode"][3:] and _verification(later) > _verification(first):
        names += ["sslmode", "sslrootcert", "sslcrl", "sslcrldir", "host", "hostaddr"]
    if later.channel_binding == "require":
        names.append("channel_binding")
    if _strength(later, "ssl_min_protocol_version") > _strength(first, "ssl_min_protocol_version"):
        names.append("ssl_min_protocol_version")
    return dataclasses.replace(first, **{name: getattr(later, name) for name in names})


def backends_of(urls: tuple[BackendUrl, ...]) -> tuple[Backend, ...]:
    """The servers that the URLs name, each once, as its first URL says unless a later one is stricter."""
    by_id: dict[int, Backend] = {}
    for backend in (backend for url in urls for backend in url.backends):
        by_id[backend.id] = _tighten(by_id[backend.id], backend) if backend.id in by_id else backend
    return tuple(by_id.values())

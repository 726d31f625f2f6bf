"""What libpq takes for the parameters that a URL leaves out: a service's, and then the environment's."""

import os
import re
from collections.abc import Mapping
from pathlib import Path
from typing import NamedTuple

from pgherd.base.text_files import BLANKS, decode, read_limited

SYSTEM_DIRECTORIES = ("/etc/postgresql-common", "/etc/sysconfig/pgsql", "/etc/postgresql", "/etc")

VARIABLES = {
    "PGAPPNAME": "application_name",
    "PGCHANNELBINDING": "channel_binding",
    "PGCLIENTENCODING": "client_encoding",
    "PGCONNECT_TIMEOUT": "connect_timeout",
    "PGDATABASE": "dbname",
    "PGGSSENCMODE": "gssencmode",
    "PGHOST": "host",
    "PGHOSTADDR": "hostaddr",
    "PGLOADBALANCEHOSTS": "load_balance_hosts",
    "PGMAXPROTOCOLVERSION": "max_protocol_version",
    "PGMINPROTOCOLVERSION": "min_protocol_version",
    "PGOPTIONS": "options",
    "PGPASSFILE": "passfile",
    "PGPASSWORD": "password",
    "PGPORT": "port",
    "PGREQUIREAUTH": "require_auth",
    "PGREQUIREPEER": "requirepeer",
    "PGSSLCERT": "sslcert",
    "PGSSLCERTMODE": "sslcertmode",
    "PGSSLCOMPRESSION": "sslcompression",
    "PGSSLCRL": "sslcrl",
    "PGSSLCRLDIR": "sslcrldir",
    "PGSSLKEY": "sslkey",
    "PGSSLMAXPROTOCOLVERSION": "ssl_max_protocol_version",
    "PGSSLMINPROTOCOLVERSION": "ssl_min_protocol_version",
    "PGSSLMODE": "sslmode",
    "PGSSLNEGOTIATION": "sslnegotiation",
    "PGSSLROOTCERT": "sslrootcert",
    "PGSSLSNI": "sslsni",
    "PGTARGETSESSIONATTRS": "target_session_attrs",
    "PGUSER": "user",
}
_SETTING_VARIABLES = {"PGDATESTYLE": "datestyle", "PGTZ": "timezone", "PGGEQO": "geqo"}


class Default(NamedTuple):
    value: str
    origin: str  # the variable, or the line of a file


def _read_service(path: Path, service: str) -> dict[str, Default] | None:
    try:
        text = decode(read_limited(path), "strict")
    except OSError as error:
        raise ValueError(f"PGSERVICE is set, but {path} cannot be read: {error.strerror}") from None
    except UnicodeDecodeError:
        raise ValueError(f"PGSERVICE is set, but {path} is not UTF-8") from None
    found: dict[str, Default] | None = None
    for number, padded in enumerate(text.split("\n"), start=1):
        line, origin = padded.strip(BLANKS), f"{path}, line {number}"
        if line.startswith("["):
            if found is not None:
                break
            found = {} if line.startswith(f"[{service}]") else None
        elif found is not None and line and not line.startswith("#"):
            if not (match := re.fullmatch(rf"([a-z_]+)[{BLANKS}]*=([^\0]*)", line)):
                raise ValueError(f"{origin} must be NAME=VALUE")
            found.setdefault(match[1], Default(match[2].lstrip(BLANKS), origin))
    return found


def _find_service(service: str, environment: Mapping[str, str]) -> dict[str, Default]:
    named = environment.get("PGSERVICEFILE")
    directories = [environment["PGSYSCONFDIR"]] if "PGSYSCONFDIR" in environment else SYSTEM_DIRECTORIES
    own = named or os.path.expanduser("~/.pg_service.conf")
    for path in (own, *(f"{directory}/pg_service.conf" for directory in directories)):
        if (path == named or os.path.exists(path)) and (
            found := _read_service(Path(path), service)
        ) is not None:
            return found
    raise ValueError(f"PGSERVICE names {service!r}, which no service file defines")


def default_parameters(environment: Mapping[str, str]) -> dict[str, Default]:
    """Raises ValueError."""
    defaults = {name: Default(environment[key], key) for key, name in VARIABLES.items() if key in environment}
    if environment.get("PGREQUIRESSL", "").startswith("1"):
        defaults.setdefault("sslmode", Default("require", "PGREQUIRESSL"))
    if service := environment.get("PGSERVICE"):
        defaults |= _find_service(service, environment)
    return defaults


def default_settings(environment: Mapping[str, str]) -> dict[str, str]:
    """The settings that libpq adds to every start-up packet."""
    values = {name: environment.get(key, "") for key, name in _SETTING_VARIABLES.items()}
    return {name: value for name, value in values.items() if value.lower() not in ("", "default")}

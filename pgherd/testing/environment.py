"""The variables that lead a program to one database."""

from __future__ import annotations

import os
import re
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from pgherd.herd.address import Address
    from pgherd.testing.postgres import Postgres

# They say where libpq connects, as whom, and what it asks of that server.
_OF_ANOTHER_SERVER = re.compile(
    r"PG(HOST|HOSTADDR|PORT|DATABASE|USER|PASSWORD|SERVICE|CHANNELBINDING|TARGETSESSIONATTRS"
    r"|(SSL|GSS|REQUIRE)\w+)"
)


def leads_elsewhere(variable: str) -> bool:
    return _OF_ANOTHER_SERVER.fullmatch(variable) is not None


def environment_for(address: Address) -> dict[str, str]:
    """Ours, with DATABASE_URL and libpq's variables for that address."""
    ours = {name: value for name, value in os.environ.items() if not leads_elsewhere(name)}
    params = address.params()
    params["database"] = params.pop("dbname")
    libpq = {f"PG{name.upper()}": str(value) for name, value in params.items()}
    return ours | libpq | {"DATABASE_URL": address.url()}


def with_programs_of(server: Postgres | None, environment: dict[str, str]) -> dict[str, str]:
    """So that psql and pg_dump are found, even where they were downloaded. They hide nothing."""
    added = [str(server.installation.directory)] if server else []
    return environment | {"PATH": os.pathsep.join([environment.get("PATH", os.defpath), *added])}

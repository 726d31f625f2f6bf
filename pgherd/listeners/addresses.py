"""From the `listen` settings to addresses that can be bound."""

import asyncio
import os
import socket
from dataclasses import dataclass, replace
from typing import Any, Self

from pgherd.errors import PgherdError, SettingsError

WILDCARDS = {socket.AF_INET: "0.0.0.0", socket.AF_INET6: "::"}
LOOKUP_TIMEOUT_SECONDS = 10
MAX_UNIX_PATH_BYTES = 107


@dataclass(frozen=True)
class Address:
    family: socket.AddressFamily
    host: str  # of a unix socket: its path
    port: int = 0
    scope: int = 0

    @classmethod
    def of(cls, bound: socket.socket) -> Self:
        name = bound.getsockname()
        if bound.family == socket.AF_UNIX:
            return cls(bound.family, os.fsdecode(name))
        return cls(bound.family, name[0], name[1], name[3] if bound.family == socket.AF_INET6 else 0)

    @classmethod
    def unix(cls, directory: str, port: int) -> Self:
        path = os.path.join(os.path.abspath(directory), f".s.PGSQL.{port}")
        if len(os.fsencode(path)) > MAX_UNIX_PATH_BYTES:
            raise SettingsError.at(
                "listen.socket_dir", f"is too long: {path} must fit in {MAX_UNIX_PATH_BYTES} bytes"
            )
        return cls(socket.AF_UNIX, path)

    @property
    def is_unix(self) -> bool:
        return self.family == socket.AF_UNIX

    @property
    def is_wildcard(self) -> bool:
        return self.host == WILDCARDS.get(self.family)

    @property
    def port_in_name(self) -> int:
        """The port that a client must give to find this unix socket, or 0."""
        suffix = self.host.rpartition(".s.PGSQL.")[2]
        return int(suffix) if suffix.isdecimal() else 0

    def on_port(self, port: int) -> Self:
        return replace(self, port=port)

    def overlaps(self, other: "Address") -> bool:
        same_port = (self.family, self.port) == (other.family, other.port)
        return same_port and (self == other or self.is_wildcard or other.is_wildcard)

    def for_bind(self) -> Any:
        if self.is_unix:
            return self.host
        return (
            (self.host, self.port, 0, self.scope)
            if self.family == socket.AF_INET6
            else (self.host, self.port)
        )

    def __str__(self) -> str:
        if self.is_unix:
            return self.host
        return f"[{self.host}]:{self.port}" if self.family == socket.AF_INET6 else f"{self.host}:{self.port}"


async def _resolve(host: str) -> list[Address]:
    if host == "*":
        return [Address(family, wildcard) for family, wildcard in WILDCARDS.items()]
    name = host.removeprefix("[").removesuffix("]")
    try:
        async with asyncio.timeout(LOOKUP_TIMEOUT_SECONDS):
            found = await asyncio.get_running_loop().getaddrinfo(name, 0, type=socket.SOCK_STREAM)
    except (OSError, UnicodeError) as error:
        reason = getattr(error, "strerror", None) or str(error) or "the look-up timed out"
        raise PgherdError(f"listen.host: cannot find the address of {host!r}: {reason}") from None
    addresses = [
        Address(socket.AddressFamily(family), str(place[0]), 0, int(place[3]) if len(place) == 4 else 0)
        for family, _, _, _, place in found
    ]
    return sorted(set(addresses), key=lambda address: (address.family, address.host))


async def resolve_hosts(hosts: tuple[str, ...]) -> list[list[Address]]:
    """The addresses of each host, without ports, and without those that another one covers."""
    resolved = [await _resolve(host) for host in hosts]
    wild_families = {address.family for group in resolved for address in group if address.is_wildcard}
    seen: set[Address] = set()
    groups = []
    for group in resolved:
        uncovered = [
            address for address in group if address.is_wildcard or address.family not in wild_families
        ]
        if fresh := [address for address in uncovered if address not in seen]:
            groups.append(fresh)
            seen.update(fresh)
    return groups

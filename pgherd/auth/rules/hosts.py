"""Whether a client's address is the host that a rule names."""

from __future__ import annotations

import ipaddress
import socket

from pgherd.auth.outcome import UnavailableError
from pgherd.auth.slow_calls import SlowCalls, on_thread
from pgherd.component import RunTask
from pgherd.config.auth import AuthSettings

Address = ipaddress.IPv4Address | ipaddress.IPv6Address
Interface = ipaddress.IPv4Interface | ipaddress.IPv6Interface


def _interfaces() -> list[Interface]:
    import ifaddr

    try:
        adapters = ifaddr.get_adapters()
    except OSError as error:
        raise UnavailableError(f"the network interfaces cannot be listed: {error.strerror}") from None
    return [
        ipaddress.ip_interface((one.ip if isinstance(one.ip, str) else one.ip[0], one.network_prefix))
        for adapter in adapters
        for one in adapter.ips
    ]


def _confirmed_name(address: Address) -> str | None:
    """Whoever owns an address can give it any name, so the name must lead back to it."""
    try:
        name, _ = socket.getnameinfo((str(address), 0), socket.NI_NAMEREQD)
        found = socket.getaddrinfo(name, None, type=socket.SOCK_STREAM)
    except UnicodeError:
        return None
    except OSError as error:
        if error.errno in (socket.EAI_NONAME, socket.EAI_NODATA):
            return None
        # To go on would skip a rule that may be stricter than the next.
        raise UnavailableError(f"the name of {address} cannot be looked up: {error.strerror}") from None
    return name.lower() if any(ipaddress.ip_address(one[4][0]) == address for one in found) else None


class Hosts:
    """The methods raise UnavailableError."""

    def __init__(self, settings: AuthSettings, run_task: RunTask) -> None:
        self._keep_seconds = settings.cache_ttl
        self._names = SlowCalls[str | None]("the name server", settings.timeout, run_task)
        self._interfaces = SlowCalls[list[Interface]]("the list of interfaces", settings.timeout, run_task)

    async def name_of(self, address: Address) -> str | None:
        return await self._names.ask(
            address, lambda: on_thread(lambda: _confirmed_name(address)), lambda _: self._keep_seconds
        )

    async def covers(self, host: str, address: Address) -> bool:
        if host in ("samehost", "samenet"):
            own = await self._interfaces.ask(
                None, lambda: on_thread(_interfaces), lambda _: self._keep_seconds
            )
            return any(address == one.ip if host == "samehost" else address in one.network for one in own)
        name = await self.name_of(address)
        return name is not None and (name.endswith(host) if host.startswith(".") else name == host)

"""Turn a host name into addresses, within a time limit."""

import asyncio
import contextlib
import ipaddress
import socket
from concurrent.futures import Future

from pgherd.base.signals import hold_signals
from pgherd.base.waiting import call_on_own_thread

MAX_ADDRESSES = 16


class Resolver:
    """One host name and the last addresses that it had."""

    def __init__(self, host: str) -> None:
        self.host = host
        self.is_fixed = not is_host_name(host)
        self.addresses: tuple[str, ...] = (host,) if self.is_fixed else ()
        self.trouble: str | None = None
        self._lookup: Future[list[str]] | None = None

    async def refresh(self, timeout: float) -> None:
        """A failure is kept in `trouble`, and leaves the addresses as they were."""
        if self.is_fixed:
            return
        # getaddrinfo() cannot be interrupted: wait again for one that hangs, rather than pile up threads.
        if self._lookup is None:
            self._lookup = call_on_own_thread("pgherd-resolver", lambda: _look_up(self.host))
        try:
            async with asyncio.timeout(timeout):
                found = await asyncio.wrap_future(self._lookup)
        except TimeoutError:
            self.trouble = f"the name {self.host} was not resolved within {timeout:g} s"
            return
        except (OSError, UnicodeError) as error:
            reason = getattr(error, "strerror", None) or error
            self.trouble = f"the name {self.host} could not be resolved: {reason}"
        else:
            self.trouble = None
            # Name servers rotate their answers, which is no change.
            if set(found) != set(self.addresses):
                self.addresses = tuple(found)
        self._lookup = None


def is_host_name(host: str) -> bool:
    with contextlib.suppress(ValueError):
        ipaddress.ip_address(host)
        return False
    return not host.startswith("/")


def _look_up(host: str) -> list[str]:
    hold_signals()
    answers = socket.getaddrinfo(host, None, type=socket.SOCK_STREAM)
    return list(dict.fromkeys(str(answer[4][0]) for answer in answers))[:MAX_ADDRESSES]

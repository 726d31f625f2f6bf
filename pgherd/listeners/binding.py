"""Opening the set of listeners that the settings ask for."""

import contextlib
import errno
import logging
from collections.abc import Iterator, Sequence

from pgherd.config.listen import ListenSettings
from pgherd.errors import PgherdError
from pgherd.listeners.addresses import Address, resolve_hosts
from pgherd.listeners.listener import Listener

log = logging.getLogger("pgherd.listen")

FREE_PORT_ATTEMPTS = 20
UNIX_ONLY_PORT = 6432  # names the socket file when there is no TCP port to take
NOT_ON_THIS_HOST = (errno.EADDRNOTAVAIL, errno.EAFNOSUPPORT)


class BindError(PgherdError):
    def __init__(self, address: Address, cause: OSError) -> None:
        self.errno = cause.errno
        if address.is_unix:
            reason = "the socket is in use" if cause.errno == errno.EADDRINUSE else cause.strerror
            remedy = "listen.socket_dir"
        elif cause.errno == errno.EADDRINUSE:
            reason, remedy = f"port {address.port} is already in use", "listen.port"
        else:
            reason, remedy = cause.strerror, "listen.port" if cause.errno == errno.EACCES else "listen.host"
        super().__init__(f"cannot listen on {address}: {reason}; see {remedy}")


class _Attempt:
    """Finds each address among the listeners that exist, or opens it."""

    def __init__(self, settings: ListenSettings, present: Sequence[Listener], ids: Iterator[int]) -> None:
        self.settings = settings
        self.present = present
        self.ids = ids
        self.listeners: list[Listener] = []
        self.undo = contextlib.ExitStack()

    def add(self, address: Address) -> None:
        listener = next((known for known in self.present if known.address == address), None)
        if listener is None:
            try:
                listener = Listener.open(next(self.ids), address, self.settings, self.present)
            except OSError as error:
                raise BindError(address, error) from None
            self.undo.callback(listener.close)
        self.listeners.append(listener)

    def add_host(self, addresses: list[Address], port: int) -> int:
        """A name may have addresses that this machine lacks, such as IPv6 ones; one of them is enough."""
        missing = []
        for address in addresses:
            try:
                self.add(address.on_port(port))
                port = self.listeners[-1].address.port
            except BindError as error:
                missing.append(error)
                if error.errno not in NOT_ON_THIS_HOST or len(missing) == len(addresses):
                    raise
                log.debug("%s", error)
        return port

    def run(self, hosts: list[list[Address]], port: int) -> list[Listener]:
        with self.undo:
            for addresses in hosts:
                port = self.add_host(addresses, port)
            if self.settings.socket_dir is not None:
                self.add(Address.unix(self.settings.socket_dir, port or UNIX_ONLY_PORT))
            self.undo.pop_all()
        return self.listeners


async def open_listeners(
    settings: ListenSettings, port_in_use: int, present: Sequence[Listener], ids: Iterator[int]
) -> list[Listener]:
    """Those of `present` that still serve, and new ones. On failure nothing has changed.

    `listen.port = 0` keeps `port_in_use`, if there is one.
    """
    hosts = await resolve_hosts(settings.host)
    port = settings.port or port_in_use
    # A port that is free on the first address may be taken on the second.
    for _ in range(FREE_PORT_ATTEMPTS if port == 0 else 0):
        try:
            return _Attempt(settings, present, ids).run(hosts, port)
        except BindError as error:
            if error.errno != errno.EADDRINUSE:
                raise
    return _Attempt(settings, present, ids).run(hosts, port)

"""A connection to an LDAP server, within limits of time and size. Calls block.

OpenLDAP's library only writes and reads the messages, on a socket pair. Left to itself it keeps no time limit
in a TLS handshake, and spins for as long as the server is silent."""

from __future__ import annotations

import contextlib
import select
import socket
import ssl
import time
from typing import Any

import ldap
import ldap.extop

MAX_REPLY_BYTES = 2**20  # all of one login's
CHUNK_BYTES = 16384
_START_TLS = "1.3.6.1.4.1.1466.20037"


class Link(contextlib.ExitStack):
    """Its methods raise OSError or LDAPError."""

    def __init__(self, host: str, port: int, timeout: float) -> None:
        super().__init__()
        self._host = host
        self._deadline = time.monotonic() + timeout
        self._received = 0
        # Time is left for another address of the host.
        self._server = self.enter_context(socket.create_connection((host, port), timeout / 2))
        self._server.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        self._begin_session()

    def _begin_session(self) -> None:
        self._near, self._far = map(self.enter_context, socket.socketpair())
        self._far.setblocking(False)
        self._library = ldap.initialize("ldap://localhost", fileno=self._far.dup().detach())
        self._library.set_option(ldap.OPT_REFERRALS, 0)  # one would take the password to another host
        self.callback(self._library.unbind_ext)

    def ask_for_tls(self) -> None:
        self._await(self._library.extop(ldap.extop.ExtendedRequest(_START_TLS, None)), ldap.RES_EXTENDED)
        self._begin_session()  # or plain bytes behind the reply could pass for the answer to a bind

    def begin_tls(self, context: ssl.SSLContext) -> None:
        self._server = self.enter_context(context.wrap_socket(self._timed(), server_hostname=self._host))

    def bind(self, name: str, password: str | bytes) -> None:
        self._await(self._library.simple_bind(name, password), ldap.RES_BIND)

    def search(self, base: str, scope: int, search: str, limit: int) -> list[str]:
        """The names of the entries. More than `limit` raise SIZELIMIT_EXCEEDED."""
        request = self._library.search_ext(base, scope, search, ["1.1"], sizelimit=limit)
        found = self._await(request, ldap.RES_SEARCH_RESULT)
        return [name for name, _ in found if name]  # a referral has none

    def _timed(self) -> socket.socket:
        if (left := self._deadline - time.monotonic()) <= 0:
            raise TimeoutError("timed out")
        self._server.settimeout(left)
        return self._server

    def _await(self, request: int, expected: int) -> Any:
        while _is_readable(self._near):
            self._timed().sendall(self._near.recv(CHUNK_BYTES))
        while True:
            if not _is_readable(self._far):
                self._near.sendall(self._receive())
            kind, data, *_ = self._library.result3(request, timeout=0)
            if kind == expected:
                return data
            if kind is not None:
                raise ConnectionError("it answered another kind of request")

    def _receive(self) -> bytes:
        chunk = self._timed().recv(CHUNK_BYTES)
        self._received += len(chunk)
        if not chunk:
            raise ConnectionError("it closed the connection")
        if self._received > MAX_REPLY_BYTES:
            raise ConnectionError(f"it sent more than {MAX_REPLY_BYTES} bytes")
        return chunk


def _is_readable(end: socket.socket) -> bool:
    poll = select.poll()
    poll.register(end, select.POLLIN)
    return any(events == select.POLLIN for _, events in poll.poll(0))

"""Stands between a server and asyncpg during a login, so that the server gets only what the URL allows."""

import asyncio
import hashlib
from collections.abc import Callable

from pgherd.cluster.scram import Scram

_MAX_LOGIN_MESSAGE = 65536
_AUTHENTICATION_OK, _MD5, _SASL, _SASL_CONTINUE, _SASL_FINAL = 0, 5, 10, 11, 12
_METHODS = {3: "password", _MD5: "md5", 7: "gss", 9: "sspi", _SASL: "scram-sha-256"}


class TermsError(ConnectionError):
    """The server is there, but will not talk on the terms of its URL."""


class LoginGuard(asyncio.Protocol):
    """Answers SCRAM itself, shows asyncpg only the other requests that it may answer, then steps aside."""

    def __init__(
        self,
        transport: asyncio.Transport,
        inner: asyncio.Protocol,
        why_refused: Callable[[str], str | None],
        scram: Scram,
        md5: bytes,
    ) -> None:
        self._md5 = md5  # if there is only the password's hash, with which asyncpg cannot answer
        self._scram = scram
        self._transport = transport
        self._inner: asyncio.Protocol | None = inner
        self._why_refused = why_refused
        self._unread = b""
        self._was_asked = False
        self._is_logged_in = False
        self._is_ready = False  # until then, asyncpg answers a request for a password even after the login

    def data_received(self, data: bytes) -> None:
        self._unread += data
        while self._inner and self._unread:
            size = len(self._unread) if self._is_ready else 1 + int.from_bytes(self._unread[1:5])
            if not self._is_ready and len(self._unread) < 5:
                return
            if not self._is_ready and not 5 <= size <= _MAX_LOGIN_MESSAGE:
                self._refuse(ConnectionResetError("the answer does not come from PostgreSQL"))
                return
            if len(self._unread) < size:
                return
            message, self._unread = self._unread[:size], self._unread[size:]
            try:
                if self._is_ready or not self._take_message(message):
                    self._inner.data_received(message)
            except ValueError as error:
                self._refuse(TermsError(str(error)))

    def _take_message(self, message: bytes) -> bool:
        """Whether it has been answered here. Raises ValueError if the server must be left."""
        if message.startswith(b"R"):
            return self._take_request(message)
        self._is_ready = message.startswith(b"Z")
        if self._is_ready and not self._is_logged_in:
            raise ValueError("the server broke off the authentication exchange")
        return False

    def _take_request(self, request: bytes) -> bool:
        if self._is_logged_in:
            raise ValueError("the server asks for authentication after the login")
        code, body, scram = int.from_bytes(request[5:9]), request[9:], self._scram
        may_follow = (_AUTHENTICATION_OK,) if scram.is_confirmed else (_SASL_CONTINUE, _SASL_FINAL)
        if scram.has_begun and code not in may_follow:
            raise ValueError("the server broke off the authentication exchange")
        method = "none" if code == _AUTHENTICATION_OK and not self._was_asked else _METHODS.get(code)
        if method and (reason := self._why_refused(method)):
            raise ValueError(reason)
        self._was_asked = self._was_asked or code in _METHODS
        self._is_logged_in = code == _AUTHENTICATION_OK
        if code == _SASL_FINAL:
            scram.confirm(body)
        elif code in (_SASL, _SASL_CONTINUE):
            self._respond(scram.first_message(body) if code == _SASL else scram.final_message(body))
        elif code == _MD5 and self._md5:
            self._respond(
                b"md5%b\0" % hashlib.md5(self._md5 + body, usedforsecurity=False).hexdigest().encode()
            )
        else:
            return False
        return True

    def _respond(self, response: bytes) -> None:
        self._transport.write(b"p" + (len(response) + 4).to_bytes(4) + response)

    def _refuse(self, error: OSError) -> None:
        self.connection_lost(error)
        self._transport.abort()

    def connection_lost(self, exc: Exception | None) -> None:
        inner, self._inner = self._inner, None
        if inner:
            inner.connection_lost(exc)

    def pause_writing(self) -> None:
        if self._inner:
            self._inner.pause_writing()

    def resume_writing(self) -> None:
        if self._inner:
            self._inner.resume_writing()

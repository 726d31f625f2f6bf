"""The supervisor's own connections to a server, on the terms of its URL.

asyncpg cannot be given an address apart from a host name, and hands a password in clear to any server that
asks. So the socket and its TLS are set up here, and asyncpg gets them through a stand-in for the loop."""

import asyncio
import ipaddress
import os
import ssl
import struct
from collections.abc import Callable
from typing import Any

import asyncpg

from pgherd.cluster.scram import Scram, channel_of
from pgherd.config import Backend

_SSL_REQUEST = struct.pack("!II", 8, 80877103)
_MAX_LOGIN_MESSAGE = 65536
_SEARCH_PATH = "pg_catalog, pg_temp"
_AUTHENTICATION_OK, _SASL, _SASL_CONTINUE, _SASL_FINAL = 0, 10, 11, 12
_METHODS = {3: "password", 5: "md5", 7: "gss", 9: "sspi", _SASL: "scram-sha-256"}


class TermsError(ConnectionError):
    """The server is there, but will not talk on the terms of its URL."""


# All that a failed connection or query can raise.
FAILURES = (OSError, asyncpg.PostgresError, asyncpg.InterfaceError, asyncpg.InternalClientError, ValueError)


async def dial(
    backend: Backend, address: str, *, dbname: str, user: str, password: str | None, purpose: str
) -> asyncpg.Connection:
    """Log in at one of the backend's addresses. The caller sets the time limit."""

    async def attempt(route: _Route) -> asyncpg.Connection:
        try:
            # Every argument is given, so that asyncpg takes nothing from the environment or a password file.
            return await asyncpg.connect(
                host="backend.invalid",
                port=backend.port,
                user=user,
                password=password or "",
                database=dbname,
                ssl=False,
                direct_tls=False,
                target_session_attrs="any",
                timeout=None,
                statement_cache_size=0,
                server_settings={"application_name": f"pgherd {purpose}", "search_path": _SEARCH_PATH},
                loop=route,
            )
        except asyncpg.ConnectionDoesNotExistError as error:
            if isinstance(error.__cause__, OSError):
                raise error.__cause__ from None
            raise

    route = _Route(backend, address, password, asks_for_tls=backend.sslmode not in ("disable", "allow"))
    try:
        return await attempt(route)
    except (asyncpg.InvalidAuthorizationSpecificationError, ssl.SSLError) as error:
        # As libpq does: pg_hba.conf may have a line for the other kind of connection.
        has_other_way = backend.sslmode == "allow" or (backend.sslmode == "prefer" and route.began_tls)
        if backend.is_unix or not has_other_way or isinstance(error, asyncpg.InvalidPasswordError):
            raise
        return await attempt(_Route(backend, address, password, asks_for_tls=not route.began_tls))


def describe(error: BaseException) -> str:
    """One line on a member of FAILURES."""
    if isinstance(error, OSError) and error.errno and not isinstance(error, ssl.SSLError):
        return os.strerror(error.errno).lower() + (f": {error.filename}" if error.filename else "")
    return str(error).partition("\n")[0] or type(error).__name__


class _Route:
    """The running loop, except that every connection leads to one address."""

    def __init__(self, backend: Backend, address: str, password: str | None, *, asks_for_tls: bool) -> None:
        self._loop = asyncio.get_running_loop()
        self._backend = backend
        self._address = address
        self._password = password or ""
        self._asks_for_tls = asks_for_tls and not backend.is_unix
        self.began_tls = False

    def __getattr__(self, name: str) -> Any:
        return getattr(self._loop, name)

    async def create_connection(
        self, make_protocol: Callable[[], asyncio.Protocol], *_: object
    ) -> tuple[asyncio.Transport, asyncio.Protocol]:
        backend, opening = self._backend, _Opening()
        if backend.is_unix:
            transport, _unused = await self._loop.create_unix_connection(lambda: opening, backend.socket_path)
        else:
            transport, _unused = await self._loop.create_connection(
                lambda: opening, self._address, backend.port
            )
        try:
            if self._asks_for_tls:
                transport = await self._negotiate_tls(transport, opening)
            if transport.is_closing():
                raise ConnectionResetError("the server closed the connection")
        except BaseException:
            transport.abort()
            raise
        protocol = make_protocol()
        transport.set_protocol(_LoginGuard(transport, protocol, self._objection, self._scram(transport)))
        protocol.connection_made(transport)
        return transport, protocol

    async def _negotiate_tls(self, transport: asyncio.Transport, opening: "_Opening") -> asyncio.Transport:
        backend = self._backend
        if backend.sslnegotiation != "direct":
            transport.write(_SSL_REQUEST)
            answer = await opening.answer
            if answer == b"N" and backend.sslmode in ("allow", "prefer"):
                return transport
            if answer == b"N":
                raise TermsError(f"the server does not offer TLS, which sslmode={backend.sslmode} needs")
            if answer != b"S":
                raise ConnectionResetError("the server gave no valid answer to a request for TLS")
        self.began_tls = True
        context = _tls_context(backend)
        secured = await self._loop.start_tls(transport, opening, context, server_hostname=backend.host)
        if secured is None:
            raise ConnectionResetError("the server closed the connection")
        return secured

    def _scram(self, transport: asyncio.Transport) -> Scram:
        policy, session = self._backend.channel_binding, transport.get_extra_info("ssl_object")
        certificate = session.getpeercert(binary_form=True) if session and policy != "disable" else None
        channel = channel_of(certificate) if certificate else b""
        return Scram(self._password, channel, must_bind=policy == "require")

    def _objection(self, method: str) -> str | None:
        backend = self._backend
        listed = backend.require_auth.split(",") if backend.require_auth else []
        only_forbids = all(item.startswith("!") for item in listed)
        if f"!{method}" in listed or not (only_forbids or method in listed):
            return f"the server asks for {method} authentication, which require_auth forbids"
        if backend.channel_binding == "require" and method != "scram-sha-256":
            return f"the server asks for {method} authentication, which channel_binding=require forbids"
        is_private = backend.is_unix or ipaddress.ip_address(self._address).is_loopback
        if method == "password" and not (
            is_private or method in listed or backend.sslmode.startswith("verify")
        ):
            return "the server asks for a password in clear: use sslmode=verify-full or require_auth=password"
        return None


class _Opening(asyncio.Protocol):
    """Waits for the answer to an SSLRequest."""

    def __init__(self) -> None:
        self.answer: asyncio.Future[bytes] = asyncio.get_running_loop().create_future()

    def data_received(self, data: bytes) -> None:
        if not self.answer.done():
            self.answer.set_result(data)

    def connection_lost(self, exc: Exception | None) -> None:
        self.data_received(b"")


class _LoginGuard(asyncio.Protocol):
    """Answers SCRAM itself, shows asyncpg only the other requests that it may answer, then steps aside."""

    def __init__(
        self,
        transport: asyncio.Transport,
        inner: asyncio.Protocol,
        objection: Callable[[str], str | None],
        scram: Scram,
    ) -> None:
        self._scram = scram
        self._transport = transport
        self._inner: asyncio.Protocol | None = inner
        self._objection = objection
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
        if method and (reason := self._objection(method)):
            raise ValueError(reason)
        self._was_asked = self._was_asked or code in _METHODS
        self._is_logged_in = code == _AUTHENTICATION_OK
        if code == _SASL_FINAL:
            scram.confirm(body)
        elif code in (_SASL, _SASL_CONTINUE):
            response = scram.greet(body) if code == _SASL else scram.prove(body)
            self._transport.write(b"p" + (len(response) + 4).to_bytes(4) + response)
        return code in (_SASL, _SASL_CONTINUE, _SASL_FINAL)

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


def _tls_context(backend: Backend) -> ssl.SSLContext:
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    context.minimum_version = ssl.TLSVersion[backend.ssl_min_protocol_version.replace(".", "_")]
    context.set_alpn_protocols(["postgresql"])
    context.check_hostname = backend.sslmode == "verify-full"
    roots = backend.sslrootcert or _default_file("root.crt")
    try:
        if roots == "system":
            context.load_default_certs()
        elif roots:
            context.load_verify_locations(roots)
        elif backend.sslmode.startswith("verify"):
            raise TermsError(f"sslmode={backend.sslmode} needs sslrootcert")
        else:
            context.verify_mode = ssl.CERT_NONE
        if roots and (revoked := backend.sslcrl or _default_file("root.crl")):
            context.load_verify_locations(revoked)
            context.verify_flags |= ssl.VERIFY_CRL_CHECK_CHAIN
        default_certificate = _default_file("postgresql.crt") if backend.stored_secrets else None
        if certificate := backend.sslcert or default_certificate:
            key = backend.sslkey or _default_file("postgresql.key")
            context.load_cert_chain(certificate, key, password=backend.sslpassword or "")
    except OSError as error:
        raise TermsError(f"its TLS files cannot be loaded: {describe(error)}") from None
    return context


def _default_file(name: str) -> str | None:
    path = os.path.expanduser(f"~/.postgresql/{name}")
    return path if os.path.exists(path) else None

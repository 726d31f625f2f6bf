"""The supervisor's own connections to a server, on the terms of its URL.

asyncpg cannot be given an address apart from a host name, and hands a password in clear to any server that
asks. So the socket and its TLS are set up here, and asyncpg gets them through a proxy of the loop."""

import asyncio
import ipaddress
import os
import ssl
import struct
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import asyncpg

from pgherd._native import lib
from pgherd.cluster.login_guard import LoginGuard, TermsError
from pgherd.cluster.scram import Scram, channel_of
from pgherd.config import Backend
from pgherd.config.backend import TlsFiles

_SSL_REQUEST = struct.pack("!II", 8, 80877103)
_SEARCH_PATH = "pg_catalog, pg_temp"
# All that a failed connection or query can raise.
FAILURES = (OSError, asyncpg.PostgresError, asyncpg.InterfaceError, asyncpg.InternalClientError, ValueError)

TlsSource = Callable[[Backend], ssl.SSLContext]


@dataclass(frozen=True)
class Login:
    user: str
    password: str | None = field(default=None, repr=False)
    md5: bytes = field(default=b"", repr=False)  # in hexadecimal

    @property
    def has_secret(self) -> bool:
        return bool(self.password or self.md5)


def tls_of_url(backend: Backend) -> ssl.SSLContext:
    """From the files as they are now."""
    return tls_context(backend, backend.find_tls_files())


async def connect_to(
    backend: Backend,
    address: str,
    *,
    dbname: str,
    user: str,
    password: str | None,
    purpose: str,
    md5: bytes = b"",
    keeps_search_path: bool = False,
    find_tls: TlsSource = tls_of_url,
) -> asyncpg.Connection:
    """Log in at one of the backend's addresses. The caller sets the time limit.

    `md5` is the password's hash, for want of the password. Under `keeps_search_path`, qualify every name."""

    settings = {"application_name": backend.application_name or f"pgherd {purpose}"}
    if not keeps_search_path:
        settings["search_path"] = _SEARCH_PATH
    if backend.options:
        settings["options"] = backend.options  # the server applies these first, so ours win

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
                server_settings=settings,
                loop=route,
            )
        except asyncpg.ConnectionDoesNotExistError as error:
            if isinstance(error.__cause__, OSError):
                raise error.__cause__ from None
            raise

    login = Login(user, password, md5)
    begins_with_tls = backend.sslmode not in ("disable", "allow")
    route = _Route(backend, address, login, find_tls, asks_for_tls=begins_with_tls)
    try:
        return await attempt(route)
    except (asyncpg.InvalidAuthorizationSpecificationError, ssl.SSLError) as error:
        # As libpq does: pg_hba.conf may have a line for the other kind of connection.
        has_other_way = backend.sslmode == "allow" or (backend.sslmode == "prefer" and route.began_tls)
        if backend.is_unix or not has_other_way or isinstance(error, asyncpg.InvalidPasswordError):
            raise
        return await attempt(_Route(backend, address, login, find_tls, asks_for_tls=not route.began_tls))


def describe(error: BaseException) -> str:
    """One line on a member of FAILURES."""
    if isinstance(error, OSError) and error.errno and not isinstance(error, ssl.SSLError):
        return os.strerror(error.errno).lower() + (f": {error.filename}" if error.filename else "")
    return str(error).partition("\n")[0] or type(error).__name__


def _names_host(certificate: bytes, host: str) -> bool:
    return bool(lib.herd_certificate_names_host(certificate, len(certificate), host.encode()))


class _Route:
    """The running loop, except that every connection leads to one address."""

    def __init__(
        self, backend: Backend, address: str, login: Login, find_tls: TlsSource, *, asks_for_tls: bool
    ) -> None:
        self._loop = asyncio.get_running_loop()
        self._backend = backend
        self._address = address
        self._login = login
        self._find_tls = find_tls
        self._asks_for_tls = asks_for_tls and not backend.is_unix
        self._is_verified = False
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
        md5 = b"" if self._login.password else self._login.md5
        transport.set_protocol(
            LoginGuard(transport, protocol, self._why_refused, self._scram(transport), md5)
        )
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
        context = self._find_tls(backend)
        secured = await self._loop.start_tls(transport, opening, context, server_hostname=backend.host)
        if secured is None:
            raise ConnectionResetError("the server closed the connection")
        session = secured.get_extra_info("ssl_object")
        if backend.sslmode == "verify-full" and not _names_host(session.getpeercert(True), backend.host):
            raise TermsError(f'its certificate does not match host name "{backend.host}"')
        self._is_verified = context.verify_mode == ssl.CERT_REQUIRED
        return secured

    def _scram(self, transport: asyncio.Transport) -> Scram:
        policy, session = self._backend.channel_binding, transport.get_extra_info("ssl_object")
        certificate = session.getpeercert(binary_form=True) if session and policy != "disable" else None
        channel = channel_of(certificate) if certificate else b""
        return Scram(self._login.password or "", channel, must_bind=policy == "require")

    def _why_refused(self, method: str) -> str | None:
        backend = self._backend
        if method == "none" and not backend.stored_secrets and not backend.allows_auth(method):
            return "the server asks for no password, which stored_secrets=off forbids"
        if not backend.allows_auth(method):
            return f"the server asks for {method} authentication, which require_auth forbids"
        if backend.channel_binding == "require" and method != "scram-sha-256":
            return f"the server asks for {method} authentication, which channel_binding=require forbids"
        is_private = backend.is_unix or ipaddress.ip_address(self._address).is_loopback
        if method == "password" and not (is_private or self._is_verified or backend.names_auth(method)):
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


def tls_context(backend: Backend, files: TlsFiles) -> ssl.SSLContext:
    """Raises TermsError."""
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    context.minimum_version = ssl.TLSVersion[backend.ssl_min_protocol_version.replace(".", "_")]
    context.set_alpn_protocols(["postgresql"])
    context.check_hostname = False  # its rules are not libpq's
    roots, revoked, chain, key = files
    try:
        if roots == "system":
            context.load_default_certs()
        elif roots:
            context.load_verify_locations(roots)
        elif backend.sslmode.startswith("verify"):
            raise TermsError(f"sslmode={backend.sslmode} needs sslrootcert")
        else:
            context.verify_mode = ssl.CERT_NONE
        for path in revoked:
            context.load_verify_locations(path)
            context.verify_flags |= ssl.VERIFY_CRL_CHECK_CHAIN
        if chain:
            context.load_cert_chain(chain, key, password=backend.sslpassword or "")
    except OSError as error:
        raise TermsError(f"its TLS files cannot be loaded: {describe(error)}") from None
    return context

"""The one place that lets a request in. It runs before any route, and before a body is read."""

import asyncio
import ipaddress
from urllib.parse import urlsplit

from starlette.datastructures import Headers, MutableHeaders
from starlette.responses import JSONResponse
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from pgherd.api.tokens import Access, Policy
from pgherd.journal import acting_as

MAX_NAME_LENGTH = 64
MAX_BODY_BYTES = 1_000_000
BODY_TIMEOUT_SECONDS = 30

_OPEN_PATHS = frozenset({"/", "/docs", "/openapi.json", "/healthz", "/readyz"})
_READING_METHODS = frozenset({"GET", "HEAD"})
_REPLY_HEADERS = {
    "Content-Security-Policy": (
        "default-src 'self'; img-src 'self' data:; "
        "base-uri 'none'; form-action 'none'; frame-ancestors 'none'"
    ),
    "Cache-Control": "no-store",
    "Cross-Origin-Resource-Policy": "same-origin",
    "Referrer-Policy": "same-origin",
    "X-Content-Type-Options": "nosniff",
}


class _Refused(Exception):
    def __init__(self, status: int, detail: str) -> None:
        headers = {"WWW-Authenticate": "Bearer"} if status == 401 else {}
        self.response = JSONResponse({"detail": detail, "errors": []}, status, headers)


def _host_name(authority: str) -> str:
    try:
        return (urlsplit(f"//{authority}").hostname or "").removesuffix(".")
    except ValueError:
        return ""


def _is_address(name: str) -> bool:
    try:
        ipaddress.ip_address(name)
    except ValueError:
        return False
    return True


def _actor(scope: Scope, headers: Headers) -> str:
    """All who may write share one token, so a name is only what the request says of itself."""
    origin = f"api at {(scope.get('client') or ['an unknown address'])[0]}"
    name = "".join(filter(str.isprintable, headers.get("from", "")[:MAX_NAME_LENGTH])).strip()
    return f"{origin} ({name})" if name else origin


class Guard:
    def __init__(self, app: ASGIApp, policy: Policy) -> None:
        self._app = app
        self._policy = policy

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        async def send_with_headers(message: Message) -> None:
            if message["type"] == "http.response.start":
                for name, value in _REPLY_HEADERS.items():
                    MutableHeaders(scope=message).setdefault(name, value)
            await send(message)

        headers = Headers(scope=scope)
        try:
            self._check_host(headers)
            self._check_origin(headers)
            scope["auth"] = self._check_token(scope, headers)
            unread = [await self._read_body(headers, receive)] if scope["auth"] == "write" else []
        except _Refused as refusal:
            await refusal.response(scope, receive, send_with_headers)
            return

        async def receive_again() -> Message:
            return unread.pop() if unread else await receive()

        with acting_as(_actor(scope, headers)):
            await self._app(scope, receive_again, send_with_headers)

    def _check_host(self, headers: Headers) -> None:
        # DNS rebinding needs a name. An address is safe, as is no Host at all, which no browser sends.
        name = _host_name(headers.get("host", "localhost"))
        if name != "localhost" and name not in self._policy.host_names and not _is_address(name):
            raise _Refused(421, "this host name is not listed in api.allowed_hosts")

    def _check_origin(self, headers: Headers) -> None:
        site = headers.get("sec-fetch-site")
        origin = headers.get("origin")
        if site is not None:
            is_foreign = site not in ("same-origin", "none") and headers.get("sec-fetch-dest") != "document"
        else:
            is_foreign = origin is not None and origin.partition("://")[2] != headers.get("host")
        if is_foreign:
            raise _Refused(403, "pages from another origin may not use this API")

    def _check_token(self, scope: Scope, headers: Headers) -> Access | None:
        path = scope["path"]
        if path in _OPEN_PATHS or path.startswith("/console/"):
            return None
        if path == "/metrics" and self._policy.metrics_are_open:
            return None
        access = self._policy.tokens.access_of(headers.get("authorization", ""))
        if access is None:
            raise _Refused(401, "a valid token is needed, as 'Authorization: Bearer TOKEN'")
        if access == "read" and scope["method"] not in _READING_METHODS:
            raise _Refused(403, "this token is read-only")
        return access

    async def _read_body(self, headers: Headers, receive: Receive) -> Message:
        too_large = f"the body is larger than {MAX_BODY_BYTES} bytes"
        if int(headers.get("content-length", "0")) > MAX_BODY_BYTES:
            raise _Refused(413, too_large)
        body = bytearray()
        try:
            async with asyncio.timeout(BODY_TIMEOUT_SECONDS):
                while (message := await receive())["type"] == "http.request":
                    body += message.get("body", b"")
                    if len(body) > MAX_BODY_BYTES:
                        raise _Refused(413, too_large)
                    if not message.get("more_body"):
                        return {"type": "http.request", "body": bytes(body)}
        except TimeoutError:
            raise _Refused(408, f"the body did not arrive within {BODY_TIMEOUT_SECONDS} s") from None
        raise _Refused(400, "the body was cut short")

"""The API as a part of the supervisor: its socket, tokens and certificate, from start to stop."""

from __future__ import annotations

import asyncio
import ipaddress
import logging
import os
import secrets
import socket
import ssl
from collections.abc import Callable, Mapping
from typing import TYPE_CHECKING, Any

from pgherd.api.certificate import load_certificate
from pgherd.api.discovery import Announcement, Endpoint
from pgherd.api.tokens import Policy, Tokens, load_tokens
from pgherd.component import Change, Component, UpgradeState
from pgherd.config import Settings
from pgherd.config.api import ApiSettings
from pgherd.errors import PgherdError, SettingsError

if TYPE_CHECKING:
    from fastapi import FastAPI

    from pgherd.api.connections import HttpService

log = logging.getLogger(__name__)


def _bind(settings: ApiSettings) -> socket.socket:
    try:
        choices = socket.getaddrinfo(settings.host, settings.port, type=socket.SOCK_STREAM)
        family, _, _, _, address = min(choices, key=lambda choice: choice[0] != socket.AF_INET)
        return socket.create_server(address, family=family, dualstack_ipv6=settings.host == "::")
    except (OSError, ValueError) as error:
        number = getattr(error, "errno", None) or 0
        reason = os.strerror(number) if number > 0 else "no such host"
        message = (
            f"cannot serve the API on {settings.host}:{settings.port}: {reason}; see api.host and api.port"
        )
        raise PgherdError(message) from None


class ApiServer(Component):
    """Binds with the first settings, and answers from when clients are served to the end of a drain."""

    def __init__(self, make_app: Callable[[], FastAPI]) -> None:
        self._make_app = make_app
        self._generated_token = secrets.token_urlsafe(32)
        self._is_inherited = False
        self._listener: socket.socket | None = None
        self._policy = Policy(Tokens(self._generated_token, None), frozenset(), metrics_are_open=False)
        self._tls: ssl.SSLContext | None = None
        self._cert_file: str | None = None
        self._certificate: str | None = None
        self._announcement: Announcement | None = None
        self._service: HttpService | None = None

    @property
    def token(self) -> str:
        return self._policy.tokens.write

    @property
    def url(self) -> str:
        """Where a client on this host reaches it."""
        assert self._listener is not None
        host, port, *_ = self._listener.getsockname()
        if ipaddress.ip_address(host).is_unspecified:
            host = "127.0.0.1"
        return f"{'https' if self._tls else 'http'}://{f'[{host}]' if ':' in host else host}:{port}"

    @property
    def console_url(self) -> str:
        """A link that signs in. It holds the token, so it is not for logs."""
        return self._endpoint.console_url

    @property
    def _endpoint(self) -> Endpoint:
        return Endpoint(self.url, self.token, os.getpid(), self._cert_file, self._certificate)

    async def prepare(self, old: Settings | None, new: Settings, change: Change) -> None:
        settings = new.api
        if old is not None and old.api == settings and not change.is_reload:
            return  # a file that is being replaced must not refuse a change to something else
        if old is not None and bool(old.api.cert_file) != bool(settings.cert_file):
            raise SettingsError.at("api.cert_file", "turning HTTPS on or off needs a restart")
        tokens = load_tokens(settings, self._generated_token)
        certificate = load_certificate(settings)
        if self._listener is None:
            self._listener = _bind(settings)

        def commit() -> None:
            self._policy.tokens = tokens
            self._policy.host_names = frozenset({settings.host, *settings.allowed_hosts})
            # A name in allowed_hosts means that a proxy brings requests from elsewhere.
            self._policy.metrics_are_open = settings.is_loopback and not settings.allowed_hosts
            self._tls, self._certificate = certificate or (None, None)
            self._cert_file = settings.cert_file and os.path.abspath(settings.cert_file)
            self._renew_announcement()

        change.on_commit(commit)

    def _renew_announcement(self) -> None:
        try:
            if self._announcement is not None:
                self._announcement.update(self._endpoint)
        except OSError as error:
            log.warning("commands now need --token-file, since the new token was not saved: %s", error)

    def _announce(self) -> None:
        try:
            self._announcement = Announcement(self._endpoint)
        except OSError as error:
            remedy = "set PGHERD_RUNTIME_DIR to a directory of this user's"
            # After an upgrade the token is known already, and there are clients to lose.
            if self.token == self._generated_token and not self._is_inherited:
                raise PgherdError(
                    f"cannot save the API's token: {error}; set api.token, or {remedy}"
                ) from None
            log.warning("commands will not find this pooler by themselves: %s; %s", error, remedy)

    def start(self) -> None:
        if self._announcement is None:
            self._announce()  # first, since the port is open already and a command may be looking

    def load(self) -> HttpService:
        """The web framework takes a quarter of pgherd's memory, so this waits for the first connection."""
        from pgherd.api.connections import HttpService
        from pgherd.api.guard import Guard

        self._service = self._service or HttpService(Guard(self._make_app(), self._policy))
        return self._service

    async def _serve(self, listener: socket.socket) -> None:
        loop, is_wanted = asyncio.get_running_loop(), asyncio.Event()
        loop.add_reader(listener.fileno(), is_wanted.set)
        try:
            await is_wanted.wait()
        finally:
            loop.remove_reader(listener.fileno())
        try:
            service = await asyncio.to_thread(self.load)
        except Exception:
            log.exception("the API cannot be loaded; if its packages were replaced, upgrade by SIGUSR2")
            return
        if self._tls is not None:
            # Each handshake takes the context of the latest reload.
            self._tls.sni_callback = lambda connection, *_: setattr(connection, "context", self._tls)
        await service.serve(listener, self._tls)

    def ready(self) -> None:
        assert self._listener is not None
        self.run_task(self._serve(self._listener))
        is_generated = self.token == self._generated_token
        where = (
            f"; its token is in {self._announcement.token_path}"
            if is_generated and self._announcement
            else ""
        )
        log.info("the API and console are at %s%s", self.url, where)

    def import_state(self, parts: Mapping[str, Any]) -> None:
        state, self._is_inherited = parts["api"], True
        self._generated_token, self._listener = state["token"], socket.socket(fileno=state["listener"])
        self._announcement = Announcement.take_over(state["announcement"]) if state["announcement"] else None

    def export_state(self, state: UpgradeState) -> None:
        assert self._listener is not None
        held = self._announcement.held if self._announcement else {}
        state.parts["api"] = {
            "listener": state.keep(self._listener.fileno()),
            "token": self._generated_token,
            "announcement": {path: state.keep(fd) for path, fd in held.items()},
        }

    async def stop(self) -> None:
        if self._announcement is not None:
            self._announcement.withdraw()
        if self._listener is not None:
            self._listener.close()
        if self._service is not None:
            await self._service.close()

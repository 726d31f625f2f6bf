"""HTTP connections, by uvicorn's protocol, on the supervisor's own loop and without its signal handling."""

import asyncio
import socket
import ssl

from starlette.types import ASGIApp
from uvicorn import Config
from uvicorn.protocols.http.h11_impl import H11Protocol
from uvicorn.server import ServerState

MAX_CONNECTIONS = 100
IDLE_SECONDS = 15
HANDSHAKE_SECONDS = 10
CLOSING_SECONDS = 1


class _Connection(H11Protocol):
    """Adds what uvicorn leaves to a proxy, since these connections use up the supervisor's descriptors."""

    def connection_made(self, transport: asyncio.Transport) -> None:  # type: ignore[override]
        if len(self.connections) >= MAX_CONNECTIONS:
            idle = (each for each in self.connections if isinstance(each, _Connection) and each.is_idle)
            oldest = min(idle, key=lambda each: each.opened_at, default=None)
            if oldest is not None:
                self.connections.discard(oldest)
            (oldest.transport if oldest else transport).abort()
        self.opened_at = self.loop.time()
        self._idle_timer = self.loop.call_later(IDLE_SECONDS, self._close_if_stuck, None)
        super().connection_made(transport)

    def connection_lost(self, exc: Exception | None) -> None:
        self._idle_timer.cancel()
        super().connection_lost(exc)

    @property
    def is_idle(self) -> bool:
        """Whether it waits for its peer, rather than for the pooler."""
        return self.cycle is None or self.cycle.response_started

    def _close_if_stuck(self, last_request: object) -> None:
        if self.is_idle and self.cycle is last_request:
            self.transport.abort()
        else:
            self._idle_timer = self.loop.call_later(IDLE_SECONDS, self._close_if_stuck, self.cycle)


class HttpService:
    def __init__(self, app: ASGIApp) -> None:
        self._config = Config(
            app, http=_Connection, ws="none", lifespan="off", log_config=None, proxy_headers=False
        )
        self._config.load()
        self._state = ServerState()
        self._server: asyncio.Server | None = None

    async def serve(self, listener: socket.socket, tls: ssl.SSLContext | None) -> None:
        """The listener stays the caller's."""

        def connect() -> _Connection:
            connection = _Connection(self._config, self._state, {})
            connection.access_log = False
            return connection

        self._server = await asyncio.get_running_loop().create_server(
            connect, sock=listener.dup(), ssl=tls, ssl_handshake_timeout=HANDSHAKE_SECONDS if tls else None
        )

    async def close(self) -> None:
        if self._server is not None:
            self._server.close()
        for connection in list(self._state.connections):
            connection.shutdown()
        if self._state.tasks:
            _, unfinished = await asyncio.wait(self._state.tasks, timeout=CLOSING_SECONDS)
            for task in unfinished:
                task.cancel()
            await asyncio.gather(*unfinished, return_exceptions=True)
        for connection in list(self._state.connections):
            connection.transport.abort()
        await asyncio.sleep(0)

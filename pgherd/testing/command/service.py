"""The REST API of `pgherd exec`. FastAPI is slow to load, so that waits for the first connection."""

from __future__ import annotations

import asyncio
import contextlib
import secrets
import socket
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from pgherd.api.connections import HttpService
    from pgherd.testing.command.provider import Provider


class Service:
    """On the pooler's thread. No file tells of it, so only the command can find it."""

    def __init__(self, provider: Provider) -> None:
        self._provider = provider
        self._listener = socket.create_server(("127.0.0.1", 0))
        self.url = f"http://127.0.0.1:{self._listener.getsockname()[1]}"
        self.token = secrets.token_urlsafe(32)
        self._serving = provider.stage.pooler.submit(self._serve())

    def close(self) -> None:
        self._serving.cancel()

    async def _serve(self) -> None:
        loop, is_wanted = asyncio.get_running_loop(), asyncio.Event()
        async with contextlib.AsyncExitStack() as undo:
            undo.enter_context(self._listener)
            loop.add_reader(self._listener.fileno(), is_wanted.set)
            try:
                await is_wanted.wait()
            finally:
                loop.remove_reader(self._listener.fileno())
            service = await asyncio.to_thread(self._load)
            undo.push_async_callback(service.close)
            await service.serve(self._listener, None)
            await loop.create_future()

    def _load(self) -> HttpService:
        from pgherd.api.app import create_app
        from pgherd.api.connections import HttpService
        from pgherd.api.guard import Guard
        from pgherd.api.tokens import Policy, Tokens
        from pgherd.testing.command.routes import router_for

        parts = self._provider.stage.pooler.supervisor
        app = create_app(
            parts.phase, parts.observer, parts.activity, parts.reconfiguration, parts.actions, None
        )
        app.include_router(router_for(self._provider))
        policy = Policy(Tokens(self.token, None), frozenset(), metrics_are_open=True)
        return HttpService(Guard(app, policy))

"""Orders to a pooler under test that return only once their effect can be seen."""

import contextlib
import time
from collections.abc import Callable

from pgherd.errors import NotFoundError
from pgherd.herd.embedded import Embedded
from pgherd.model import Client, Server
from pgherd.observe.hooks import Faults

PATIENCE_SECONDS = 30
POLL_SECONDS = 0.001


def wait_for(condition: Callable[[], bool], what: str, timeout: float = PATIENCE_SECONDS) -> None:
    deadline = time.monotonic() + timeout
    while not condition():
        if time.monotonic() > deadline:
            raise TimeoutError(f"waited {timeout:g} s for {what}")
        time.sleep(POLL_SECONDS)


def hooks_of(pooler: Embedded) -> Faults:
    hooks: Faults | None = pooler.supervisor.faults
    assert hooks is not None, "the pooler was not started for testing"
    return hooks


def disconnect_clients(pooler: Embedded, is_chosen: Callable[[Client], bool]) -> None:
    async def disconnect() -> None:
        for client in filter(is_chosen, await pooler.clients()):
            with contextlib.suppress(NotFoundError):  # it has just left
                await pooler.supervisor.disconnect_client(client.id)

    pooler.run(disconnect())


def wait_for_no_server(
    pooler: Embedded, is_chosen: Callable[[Server], bool], timeout: float = PATIENCE_SECONDS
) -> None:
    wait_for(
        lambda: not any(map(is_chosen, pooler.run(pooler.servers()))), "server connections to close", timeout
    )

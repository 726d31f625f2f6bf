"""An event loop on a thread of its own, for a guest in somebody else's program."""

import asyncio
import threading
from collections.abc import Coroutine
from concurrent.futures import Future
from typing import Any, TypeVar

import uvloop

T = TypeVar("T")


class LoopThread:
    """Runs from construction until `finish()`. It sets no loop policy and does not keep the program alive."""

    def __init__(self, name: str) -> None:
        self._loop = uvloop.new_event_loop()
        self._finished = asyncio.Event()
        self.thread = threading.Thread(target=self._serve, name=name, daemon=True)
        self.thread.start()

    def submit(self, work: Coroutine[Any, Any, T]) -> Future[T]:
        return asyncio.run_coroutine_threadsafe(work, self._loop)

    def run(self, work: Coroutine[Any, Any, T]) -> T:
        """Block until `work` is done."""
        if threading.current_thread() is self.thread:
            work.close()
            raise RuntimeError(f"a blocking call from the thread {self.thread.name} would wait for itself")
        return self.submit(work).result()

    def finish(self) -> None:
        """Cancel what still runs, close the loop and wait for the thread."""
        self._loop.call_soon_threadsafe(self._finished.set)
        self.thread.join()

    def _serve(self) -> None:
        with asyncio.Runner(loop_factory=lambda: self._loop) as runner:
            runner.run(self._finished.wait())

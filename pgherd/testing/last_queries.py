"""The last statements of the present test, for its report if it fails."""

from collections import deque

from pgherd.herd.embedded import Embedded
from pgherd.observe.hooks import Hook, Trace, TraceKind
from pgherd.testing.controls import hooks_of
from pgherd.testing.sql_text import shortened


class LastQueries(Hook):
    """With `most` 0 it is never attached, and so costs nothing."""

    def __init__(self, pooler: Embedded, most: int) -> None:
        self._pooler = pooler
        self._count = 0
        self._latest: deque[tuple[int, str]] = deque(maxlen=most)
        if most:
            pooler.run(hooks_of(pooler).attach(self))

    def observe(self, trace: Trace) -> None:
        if trace.kind is TraceKind.STATEMENT:
            self._count += 1
            self._latest.append((trace.client_id, trace.sql))

    def clear(self) -> None:
        async def clear() -> None:
            await hooks_of(self._pooler).catch_up()
            self._count = 0
            self._latest.clear()

        if self._latest.maxlen:
            self._pooler.run(clear())

    def report_sections(self) -> list[tuple[str, str]]:
        lines = self._pooler.run(self._lines())
        return [("pgherd last queries", "\n".join(lines))] if lines else []

    async def _lines(self) -> list[str]:
        """Connections are numbered as they appear."""
        await hooks_of(self._pooler).catch_up()
        numbers: dict[int, int] = {}
        earlier = self._count - len(self._latest)
        return ([f"({earlier} earlier)"] if earlier else []) + [
            f"[connection {numbers.setdefault(client, len(numbers) + 1)}] {shortened(sql)}"
            for client, sql in self._latest
        ]

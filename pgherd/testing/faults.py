"""Failures for a test to rehearse."""

import asyncio
import os
import re
import signal
import time
from collections.abc import Callable
from dataclasses import replace
from typing import Self

from pgherd._native import lib
from pgherd.base.waiting import wait_for_event
from pgherd.errors import NotFoundError, PgherdError
from pgherd.herd.embedded import Embedded
from pgherd.observe.hooks import Hook, Trace, Verdict
from pgherd.testing.controls import (
    PATIENCE_SECONDS,
    disconnect_clients,
    hooks_of,
    wait_for,
    wait_for_no_server,
)
from pgherd.testing.sql_text import Matching, is_begin_or_rollback, is_commit, matches


class Condition(Hook):
    """A fault that lasts until it is undone."""

    hits = 0

    def lift(self) -> None:
        pass


class _ExhaustedPools(Condition):
    exhaust_pools = True


class _Refusal(Condition):
    refuse_clients = True


class _Aimed(Condition):
    """A fault that hits statements."""

    intercept = True
    database: str | None = None

    def __init__(self, matching: Matching, times: int | None) -> None:
        if times is not None and times < 1:
            raise ValueError(f"times must be at least 1, or None for every time, not {times}")
        self._matching = matching
        self._times = times

    def is_target(self, trace: Trace) -> bool:
        return matches(trace.sql, self._matching)

    async def strike(self, trace: Trace) -> Verdict | None:
        raise NotImplementedError

    async def judge(self, trace: Trace) -> Verdict | None:
        if (
            self.hits == self._times
            or self.database not in (None, trace.database)
            or not self.is_target(trace)
        ):
            return None
        self.hits += 1
        return await self.strike(trace)


class _Delay(_Aimed):
    def __init__(self, seconds: float | None, matching: Matching, times: int | None) -> None:
        super().__init__(matching, times)
        self._seconds = seconds
        self._lifted = asyncio.Event()

    async def strike(self, trace: Trace) -> None:
        if self._seconds is None:
            await self._lifted.wait()
            return
        # The loop's timers count whole milliseconds, and may fire a little early.
        deadline = time.monotonic() + self._seconds
        while not self._lifted.is_set() and (left := deadline - time.monotonic()) > 0:
            await wait_for_event(self._lifted, max(left, 0.001))

    def lift(self) -> None:
        self._lifted.set()


class _Failure(_Aimed):
    def __init__(self, verdict: Verdict, matching: Matching, times: int | None) -> None:
        super().__init__(matching, times)
        self._verdict = verdict

    def is_target(self, trace: Trace) -> bool:
        return super().is_target(trace) and (
            self._matching is not None or not is_begin_or_rollback(trace.sql)
        )

    async def strike(self, trace: Trace) -> Verdict:
        ends_transaction = trace.in_transaction and is_commit(trace.sql)
        return (
            replace(self._verdict, kind=lib.HERD_VERDICT_FAIL_COMMIT) if ends_transaction else self._verdict
        )


class _LostCommitReply(_Aimed):
    def is_target(self, trace: Trace) -> bool:
        if is_commit(trace.sql):
            return any(matches(sql, self._matching) for sql in trace.transaction)
        commits_itself = not trace.in_transaction and not is_begin_or_rollback(trace.sql)
        return commits_itself and self._matching is not None and super().is_target(trace)

    async def strike(self, trace: Trace) -> Verdict:
        return Verdict(lib.HERD_VERDICT_LOSE_REPLY)


class Fault:
    """A fault in force. It ends with `undo()`, with its `with` block, or with the test."""

    def __init__(self, pooler: Embedded, condition: Condition) -> None:
        self._pooler = pooler
        self._condition = condition

    @property
    def hits(self) -> int:
        """How many statements it has hit."""
        return self._condition.hits

    def wait_for_hits(self, count: int = 1, timeout: float = PATIENCE_SECONDS) -> None:
        """Block until it has hit this many statements."""
        wait_for(lambda: self.hits >= count, f"the fault to hit {count} statements", timeout)

    def undo(self) -> None:
        async def detach() -> None:
            await hooks_of(self._pooler).detach(self._condition)
            self._condition.lift()

        self._pooler.run(detach())

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.undo()


class Faults:
    """Each method returns once the fault is in force in every worker.

    `matching` aims at statements: a string matches anywhere in the SQL, whatever the case and spacing, and a
    compiled pattern is searched for. `times` spares all but the first so many.
    """

    def __init__(
        self,
        pooler: Embedded,
        restart_postgres: Callable[[], None] | None = None,
        database: str | None = None,
    ) -> None:
        """With `database`, `drop_clients` and the faults that hit statements spare the clients of others."""
        self._pooler = pooler
        self._database = database
        self._restart_postgres = restart_postgres
        self._in_force: list[Fault] = []

    def drop_servers(self) -> None:
        """Cut every connection to PostgreSQL, idle or in use."""
        doomed = {server.pid for server in self._pooler.run(self._pooler.servers())} - {None}
        self._pooler.run(hooks_of(self._pooler).abort_servers())
        wait_for_no_server(self._pooler, lambda server: server.pid in doomed)

    def drop_clients(self) -> None:
        """Cut every client's connection to the pooler."""
        disconnect_clients(self._pooler, lambda client: self._database in (None, client.database))

    def exhaust_pool(self) -> Fault:
        """Make clients wait, up to `pool.wait_timeout`, as if others held every server connection."""
        return self._impose(_ExhaustedPools())

    def refuse_connections(self) -> Fault:
        """Answer new clients with 57P03. Those already connected go on."""
        return self._impose(_Refusal())

    def add_latency(self, seconds: float, *, matching: Matching = None, times: int | None = None) -> Fault:
        """Hold each statement for this long before PostgreSQL sees it."""
        if not seconds >= 0:
            raise ValueError(f"seconds must be at least 0, not {seconds}")
        return self._impose(_Delay(seconds, matching, times))

    def stall(self, *, matching: Matching = None, times: int | None = None) -> Fault:
        """Hold statements, with no reply, until the fault is undone. They then run."""
        return self._impose(_Delay(None, matching, times))

    def fail(
        self, sqlstate: str, *, matching: Matching = None, times: int | None = None, message: str = ""
    ) -> Fault:
        """Answer statements with an error in place of running them, which aborts their transaction.

        Without `matching`, BEGIN and ROLLBACK are spared.
        """
        if not re.fullmatch(r"(?!00)[0-9A-Z]{5}", sqlstate):
            raise ValueError(f"{sqlstate!r} is not the SQLSTATE of an error, such as '40001'")
        if "\0" in message or len(message) > 1000:
            raise ValueError("the message must have at most 1000 characters, and no NUL")
        verdict = Verdict(lib.HERD_VERDICT_FAIL, sqlstate, message or f"pgherd injected the fault {sqlstate}")
        return self._impose(_Failure(verdict, matching, times))

    def lose_commit_reply(self, *, matching: Matching = None, times: int | None = 1) -> Fault:
        """Let a COMMIT succeed, and cut the client off in place of the reply.

        `matching` chooses transactions by any of their statements; one that commits by itself counts too.
        """
        return self._impose(_LostCommitReply(matching, times))

    def kill_worker(self, pid: int | None = None) -> int:
        """SIGKILL a worker, by default the one with the most clients. Returns its process id."""

        async def kill() -> int:
            workers = [worker for worker in await self._pooler.workers() if pid in (None, worker.pid)]
            if not workers:
                raise NotFoundError(f"there is no worker {pid}" if pid else "no worker is running")
            victim = max(workers, key=lambda worker: worker.clients).pid
            os.kill(victim, signal.SIGKILL)
            return victim

        victim = self._pooler.run(kill())
        wait_for(
            lambda: all(worker.pid != victim for worker in self._pooler.run(self._pooler.workers())),
            f"worker {victim} to die",
        )
        return victim

    def restart_postgres(self) -> None:
        """A fast shutdown and a start. Returns when PostgreSQL accepts connections again."""
        if self._restart_postgres is None:
            raise PgherdError("only a throwaway PostgreSQL can be restarted, and this one is not pgherd's")
        self._restart_postgres()

    def undo(self) -> None:
        """End all faults."""
        while self._in_force:
            self._in_force.pop().undo()

    def _impose(self, condition: Condition) -> Fault:
        if isinstance(condition, _Aimed):
            condition.database = self._database
        fault = Fault(self._pooler, condition)
        self._pooler.run(hooks_of(self._pooler).attach(condition))
        self._in_force.append(fault)
        return fault

"""A record of what passed through the pooler, whatever the driver."""

from collections.abc import Callable
from dataclasses import dataclass

from pgherd.observe.hooks import Hook, Trace, TraceKind
from pgherd.testing.budgets import Repeat, find_repeats
from pgherd.testing.sql_text import is_transaction_control


@dataclass(frozen=True)
class Connection:
    """A client's login."""

    id: int
    database: str
    user: str


class Recorder(Hook):
    def __init__(self, database: str | None = None) -> None:
        self.database = database  # as clients name it; None for all
        self.statements: list[str] = []
        self.transactions: list[list[str]] = []
        self.connections: list[Connection] = []
        self._unfinished: dict[int, list[str]] = {}

    def observe(self, trace: Trace) -> None:
        if self.database not in (None, trace.database):
            return
        if trace.kind is TraceKind.CONNECT:
            self.connections.append(Connection(trace.client_id, trace.database, trace.user))
        elif trace.kind is TraceKind.STATEMENT:
            self.statements.append(trace.sql)
            self._unfinished.setdefault(trace.client_id, []).append(trace.sql)
        elif trace.ends_transaction and trace.client_id in self._unfinished:
            self.transactions.append(self._unfinished.pop(trace.client_id))


class Capture:
    """What `with herd.capture() as seen:` gives. It can be read inside the block, or after it."""

    def __init__(self, recorder: Recorder, catch_up: Callable[[], None]) -> None:
        self._recorder = recorder
        self._catch_up = catch_up

    @property
    def statements(self) -> list[str]:
        """The SQL of each simple query and of each execution of a prepared statement, in order."""
        self._catch_up()
        return list(self._recorder.statements)

    @property
    def queries(self) -> list[str]:
        """`statements` without BEGIN, COMMIT, ROLLBACK and savepoints."""
        return [sql for sql in self.statements if not is_transaction_control(sql)]

    @property
    def repeats(self) -> list[Repeat]:
        """The queries that ran more than once, with the same values or others, the most frequent first."""
        return find_repeats(self.queries)

    @property
    def transactions(self) -> list[list[str]]:
        """The statements of each transaction that ended. A statement outside any is one of its own."""
        self._catch_up()
        return list(self._recorder.transactions)

    @property
    def connections(self) -> list[Connection]:
        """The clients that logged in."""
        self._catch_up()
        return list(self._recorder.connections)

    def __repr__(self) -> str:
        return f"Capture({self._recorder.statements!r})"

"""What the pooler reports about itself: the same objects in Python, over REST and in the admin database.

A field marked `Counter` only rises while the pooler runs. Every other number is a reading of the moment.
"""

from collections.abc import Sequence
from datetime import datetime
from typing import Annotated, Any, Literal, NamedTuple, Self

from pydantic import BaseModel, ConfigDict, Field, JsonValue

_RISES = "counter"
Counter = Annotated[int, _RISES]
SecondsCounter = Annotated[float, _RISES]

WorkerState = Literal["starting", "spare", "full", "retiring"]
ClientState = Literal["greeting", "idle", "waiting", "active", "idle_in_transaction"]
ServerState = Literal["opening", "idle", "active", "cleaning", "closing"]
PoolMode = Literal["session", "transaction", "statement"]
PinCause = Literal[
    "listen", "temporary", "advisory_lock", "held_cursor", "sql_prepare", "settings", "unknown"
]
PIN_WORDS: dict[PinCause, str] = {
    "listen": "LISTEN",
    "temporary": "temporary objects",
    "advisory_lock": "session advisory locks",
    "held_cursor": "held cursors",
    "sql_prepare": "SQL PREPARE",
    "settings": "changed settings",
    "unknown": "state that could not be read",
}
ShutoutKind = Literal["application", "user", "database"]
PrimaryReason = Literal[
    "writes",
    "not_declared",
    "unknown_code",
    "session_state",
    "server_specific",
    "pipelined",
    "standby_behind",
    "no_standby",
    "standby_failed",
]
Severity = Literal["info", "warning", "critical"]
ClientOrder = Literal[
    "application_name",
    "database",
    "user",
    "state",
    "state_for",
    "transaction_age",
    "query",
    "age",
    "server_pid",
]
EventOrder = Literal["time", "last_time", "kind", "count", "application_name"]
StatementOrder = Literal[
    "total_seconds",
    "mean_seconds",
    "p99_seconds",
    "max_seconds",
    "wait_seconds",
    "calls",
    "errors",
    "rows",
    "query",
    "database",
    "application_name",
]

# The upper bound of each histogram bucket but the last, in seconds: 16 µs, doubling up to 69 s.
BUCKET_BOUNDS: tuple[float, ...] = tuple(2 ** (14 + index) / 1e9 for index in range(23))


def bucket_quantile(buckets: Sequence[int], fraction: float) -> float:
    total = sum(buckets)
    rank, lower = fraction * total, 0.0
    for upper, count in zip(BUCKET_BOUNDS, buckets, strict=False):
        if count and rank <= count:
            return lower + (upper - lower) * rank / count
        rank -= count
        lower = upper
    return lower if total else 0.0


class Reading(BaseModel):
    """A frozen report. `later - earlier` holds the counters' growth and the later reading of all else."""

    model_config = ConfigDict(
        frozen=True,
        defer_build=True,
        use_attribute_docstrings=True,
        json_schema_serialization_defaults_required=True,
    )

    def __sub__(self, earlier: Self) -> Self:
        growth: dict[str, Any] = {}
        for name, field in type(self).model_fields.items():
            value = getattr(self, name)
            if _RISES in field.metadata or isinstance(value, Reading):
                growth[name] = value - getattr(earlier, name)
        return self.model_copy(update=growth)


class Histogram(Reading):
    """Durations. Bucket `i` counts those under 2^(14+i) ns and in no earlier one; the last, the rest."""

    count: Counter = 0
    seconds: SecondsCounter = 0.0
    """The sum of all the durations."""
    buckets: tuple[int, ...] = (0,) * (len(BUCKET_BOUNDS) + 1)

    def __sub__(self, earlier: Self) -> Self:
        buckets = tuple(now - before for now, before in zip(self.buckets, earlier.buckets, strict=True))
        return super().__sub__(earlier).model_copy(update={"buckets": buckets})

    def quantile(self, fraction: float) -> float:
        """Estimate, in seconds, the duration that this fraction of all were under; 0 if there were none."""
        return bucket_quantile(self.buckets, fraction)


class AcceptStats(Reading):
    strategy: str = ""
    """As set."""
    effective: str = ""
    """In use; differs from `strategy` under `auto`."""
    accepted: Counter = 0
    wakeups: Counter = 0
    """Times that a worker woke while it was waiting for a connection."""
    empty_wakeups: Counter = 0
    """Wake-ups that brought the worker nothing."""


class ListenStats(Reading):
    backlog: int = 0
    """The size of the listen queue, after the kernel's limit."""
    queued: int = 0
    """Connections that the kernel holds and no worker has accepted yet."""
    overflows: Counter = 0
    """Packets that the kernel dropped because the queue was full, retries included."""


class WorkerStats(Reading):
    total: int = 0
    spare: int = 0
    """Workers that can take another client."""
    starting: int = 0
    retiring: int = 0
    spawned: Counter = 0
    retired: Counter = 0
    crashed: Counter = 0


class ClientStats(Reading):
    total: int = 0
    """Includes connections that have not logged in yet."""
    waiting: int = 0
    """Clients that have sent a statement and have no server connection yet."""
    pinned: int = 0
    """Clients in transaction mode that keep their server connection because of session state."""
    moved: Counter = 0
    """Idle clients that went from one worker to another."""
    login_failures: Counter = 0
    evictions: Counter = 0
    """Connections dropped before their login, to make room for others."""
    empty_connections: Counter = 0
    """Connections closed before their first byte, as a load balancer's check is."""


class NotificationStats(Reading):
    listeners: int = 0
    """Clients that hear their channels through a shared listening connection."""
    channels: int = 0
    """That those connections listen to, with one of pgherd's own for each worker that has listeners."""
    connections: int = 0
    backlog_bytes: int = 0
    """Notifications that wait for a listener to read, or to end its transaction."""
    deliveries: Counter = 0
    ended_listeners: Counter = 0
    """Disconnected because they were too far behind, or may have missed a notification."""


class ServerStats(Reading):
    total: int = 0
    idle: int = 0
    logins: Counter = 0
    login_failures: Counter = 0
    handovers: Counter = 0
    """Server connections that went from one worker to another."""
    wakeups: Counter = 0
    """Times that a waiting worker was granted or offered a server connection."""
    empty_wakeups: Counter = 0
    """Offers that another worker took first."""


class OnPrimary(Reading):
    """Transactions that `pool.reads` has left on the primary, by the reason."""

    writes: Counter = 0
    """They write, lock rows, advance a sequence or notify."""
    not_declared: Counter = 0
    """They are not declared read-only."""
    unknown_code: Counter = 0
    """They reach code that is opaque, or that has not been read yet."""
    session_state: Counter = 0
    """They change their session, or their client is pinned or listens."""
    server_specific: Counter = 0
    """They describe the server, or need what a standby lacks, as an unlogged table or SERIALIZABLE."""
    pipelined: Counter = 0
    """They began before all their first messages had come."""
    standby_behind: Counter = 0
    no_standby: Counter = 0
    standby_failed: Counter = 0
    """A standby refused them, cancelled them or went away."""


class Traffic(Reading):
    """The counters of one pool, or of all together."""

    queries: Counter = 0
    """Query, Execute and FunctionCall messages from clients."""
    transactions: Counter = 0
    bytes_from_clients: Counter = 0
    bytes_to_clients: Counter = 0
    errors: Counter = 0
    """Errors sent to clients, by PostgreSQL or by the pooler."""
    wait_timeouts: Counter = 0
    """Statements refused after `pool.wait_timeout`."""
    pins: Counter = 0
    """Times that a client became pinned."""
    probes: Counter = 0
    """Times that the pooler asked a server about session state."""
    replays: Counter = 0
    """Times that a client's settings were set again on another server connection."""
    reprepares: Counter = 0
    """Statements prepared again on another server connection."""
    client_parses: Counter = 0
    """Named statements that clients have prepared, in transaction mode."""
    server_parses: Counter = 0
    """Times that one of them was prepared on a server."""
    binds: Counter = 0
    """Times that one of them was used."""
    cached_lookups: Counter = 0
    """Unnamed statements that ran from a server connection's cache."""
    catalog_checks: Counter = 0
    standby_reads: Counter = 0
    """Transactions that `pool.reads` has run on a standby."""
    on_primary: OnPrimary = Field(default_factory=OnPrimary)
    wait_time: Histogram = Field(default_factory=Histogram)
    query_time: Histogram = Field(default_factory=Histogram)
    transaction_time: Histogram = Field(default_factory=Histogram)


class Stats(Traffic):
    """The whole pooler at one moment."""

    uptime: SecondsCounter = 0.0
    """Seconds since the start; in a difference, the seconds between the two readings."""
    generation: int = 0
    """Rises whenever the workers are given new settings."""
    paused: tuple[str, ...] = ()
    """The paused databases; `*` stands for all. Beside `resumed`, only known ones are listed."""
    resumed: tuple[str, ...] = ()
    """The databases that have been resumed out of a pause of all. Every other is still paused."""
    pausing: tuple[str, ...] = ()
    """Those whose pause still waits for transactions to end; `*` stands for all."""
    accept: AcceptStats = Field(default_factory=AcceptStats)
    listen: ListenStats = Field(default_factory=ListenStats)
    workers: WorkerStats = Field(default_factory=WorkerStats)
    clients: ClientStats = Field(default_factory=ClientStats)
    servers: ServerStats = Field(default_factory=ServerStats)
    notifications: NotificationStats = Field(default_factory=NotificationStats)


class Worker(Reading):
    """A worker process. Its counters include those of earlier processes in the same slot."""

    pid: int
    slot: int
    state: WorkerState
    clients: int
    waiting: int
    pinned: int
    clients_served: int
    """By this process."""
    generation: int
    """Of the settings that it runs."""
    age: float
    """Seconds since it started."""
    idle_for: float
    """Seconds since its last client left; 0 while it has one."""
    accepted: Counter
    queries: Counter
    transactions: Counter


class Pool(Traffic):
    """The server connections for one backend, database and user, over all workers."""

    database: str
    """As clients name it."""
    dbname: str
    """As the server names it."""
    user: str
    backend: str
    """`host:port`."""
    mode: PoolMode
    size: int
    max_pinned: int
    paused: bool
    clients: int
    waiting: int
    pinned: int
    servers: int
    idle_servers: int
    longest_wait: float
    """Seconds for which the first client in the queue has waited."""
    logins: Counter
    login_failures: Counter
    handovers: Counter

    @property
    def has_served(self) -> bool:
        return bool(self.logins or self.handovers or self.queries)

    @property
    def key(self) -> tuple[str, str, str, str]:
        return self.database, self.user, self.backend, self.dbname


class Application(Reading):
    """The clients that bear one name, over all pools and workers."""

    name: str
    """Their `application_name`, or their address if they have none."""
    clients: int
    servers: int
    """Server connections that they are using now."""
    waiting: int
    server_seconds: SecondsCounter
    """For how long they have used server connections, all added up."""
    wait_seconds: SecondsCounter
    """Likewise, for how long they have waited."""


class Shutout(Reading):
    """An application, user or database whose new clients are refused."""

    kind: ShutoutKind
    name: str
    disconnect: bool
    """Whether the clients that it had were disconnected too."""


class Blocker(Reading):
    """A PostgreSQL process that holds a lock which a client wants, or is ahead of it in the queue."""

    server_pid: int
    """0 for a prepared transaction."""
    client_id: int | None
    """Null if it is no client of this pooler."""
    application_name: str
    user: str


class Client(Reading):
    """A client that has logged in."""

    id: int
    """Stays the same when the client moves to another worker."""
    pid: int
    """The process id that the pooler gave it at login."""
    worker: int
    """The process id of its worker."""
    database: str
    user: str
    application_name: str
    address: str
    """An IP address, or `unix`."""
    port: int
    tls: bool
    mode: PoolMode
    state: ClientState
    state_for: float
    """Seconds in this state."""
    age: float
    """Seconds since it connected."""
    pinned_by: tuple[PinCause, ...]
    """The kinds of session state that keep it on its server connection."""
    channels: int = 0
    """How many it listens to without being pinned."""
    primary_reason: PrimaryReason | None = None
    """Why `pool.reads` has left its running or last transaction on the primary."""
    server_pid: int | None
    """The PostgreSQL process that it holds, as `pg_stat_activity` shows it."""
    query: str | None = None
    """Its running or last statement. Values are masked, unless `log.statement_values` is on."""
    query_age: float | None = None
    """Seconds since it sent that."""
    transaction_age: float | None = None
    """Seconds since its open transaction began."""
    blocked_by: tuple[Blocker, ...] = ()


class Statement(Reading):
    """All calls of one statement, whatever its values, by one application in one database."""

    id: str
    """The same for the same statement in any database and application."""
    query: str
    database: str
    application_name: str
    calls: Counter
    """Those that failed included."""
    errors: Counter
    rows: Counter
    """Returned or changed."""
    total_seconds: SecondsCounter
    """From reaching a server to its last reply, as are the mean and the percentiles."""
    wait_seconds: SecondsCounter
    """Before that, waiting for a server."""
    mean_seconds: float
    p50_seconds: float
    p95_seconds: float
    p99_seconds: float
    max_seconds: float
    idle_for: float
    """Seconds since a call was last reported."""


class Difference(Reading):
    """One setting that differs. Secrets are masked, and null stands for "not set"."""

    key: str
    old: JsonValue
    new: JsonValue


class Event(Reading):
    """Something that happened: once, in a burst, or for a while."""

    id: int
    time: datetime
    """When it began."""
    last_time: datetime
    """When it last happened, or was last seen to hold."""
    age: float
    """Seconds since it began."""
    count: int
    kind: str
    severity: Severity
    message: str
    """Of a burst, that of the latest; so is `query`."""
    database: str | None = None
    user: str | None = None
    application_name: str | None = None
    address: str | None = None
    query: str | None = None
    by: str | None = None
    """Who asked for it."""
    differences: tuple[Difference, ...] = ()


class Sample(Reading):
    """A stretch of the past. Gauges are the highest readings in it, and a percentile its worst second's."""

    time: datetime
    """When it began."""
    seconds: float
    """How much of it was measured."""
    queries_per_second: float
    transactions_per_second: float
    errors_per_second: float
    wait_timeouts: int
    query_mean_seconds: float | None
    query_p99_seconds: float
    wait_mean_seconds: float | None
    """For each transaction."""
    wait_p99_seconds: float
    longest_wait: float
    """Of a client that was still waiting."""
    clients: int
    waiting: int
    servers: int
    busy_servers: int
    connections_per_second: float
    """This and the next two are known only of the whole pooler."""
    wakeups_per_connection: float | None
    queued: int


class Server(Reading):
    """A connection to PostgreSQL."""

    pid: int | None
    """PostgreSQL's process id, once logged in."""
    worker: int | None
    """The process id of the worker that holds it; null while none does."""
    backend: str
    database: str
    dbname: str
    user: str
    state: ServerState
    state_for: float
    age: float
    tls: bool
    relayed: bool
    """Borrowed from the worker that holds its TLS session."""
    client_id: int | None


class Backend(Reading):
    """A PostgreSQL server, as of its last check."""

    name: str
    """`host:port`."""
    state: Literal["unknown", "up", "down"] = "unknown"
    """`unknown`: it has not been checked yet, or refuses the check."""
    role: Literal["unknown", "primary", "standby", "superseded"] = "unknown"
    """`superseded`: it claims to be primary, but another node has a newer timeline."""
    trouble: str | None = None
    """Why it is down or unused."""
    lag: float | None = None
    """Seconds by which a standby's replay is behind."""
    lag_bytes: int | None = None
    timeline: int | None = None
    version: str | None = None
    max_connections: int | None = None
    """Less those that the server reserves."""
    checked_at: datetime | None = None
    servers: int = 0
    """This pooler's connections to it."""
    reads: Counter = 0
    """Transactions that `pool.reads` has run on it as a standby."""
    servers_limit: int | None = None
    """`pool.backend_limit`; under `auto`, this pooler's part, while the server has no more room for it."""
    other_poolers: int = 0
    """Other pgherds that claim a part of its connections."""


LimitKind = Literal["server", "role", "database"]


class ReachedLimit(NamedTuple):
    """`max_connections`, or the CONNECTION LIMIT of the role or database `name`."""

    backend: str
    kind: LimitKind
    name: str
    servers: int  # this pooler's part of it


class Finding(Reading):
    """Something that the counters show to be wrong, and what to do about it."""

    code: str
    """A stable name for the kind of finding, such as `pool_saturated`."""
    severity: Severity
    subject: str
    """The pool, backend or part of the pooler that it is about."""
    summary: str
    remedy: str
    setting: str | None = None
    """The key to change."""
    suggested: str | int | None = None
    """A value to try."""
    application_name: str | None = None
    """With the next two: the client that is most to blame, where there is one."""
    client_id: int | None = None
    query: str | None = None

"""Rules that turn readings into findings. Each is a pure function of the evidence."""

import collections
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from pgherd.config import Settings
from pgherd.config.keys import format_key
from pgherd.model import PIN_WORDS, Backend, Client, Finding, Pool, ReachedLimit, Stats

LEAST_WAKEUPS = 200
EMPTY_WAKEUPS_PER_ACCEPT = 3
LONG_WAIT_SECONDS = 0.1
LONG_IDLE_IN_TRANSACTION_SECONDS = 5
LONG_BLOCKED_SECONDS = 2
LONG_STALL_SECONDS = 2
SPARE_DESCRIPTORS = 32
MOST_NAMED = 3


@dataclass(frozen=True)
class Evidence:
    """The counters of `stats` cover about a minute; those of `recent` and `pools`, a few seconds."""

    settings: Settings
    stats: Stats
    recent: Stats
    pools: Sequence[Pool] = ()
    active: Sequence[Client] = ()
    waiting: Sequence[Client] = ()  # some of them
    idle_in_transaction: Sequence[Client] = ()
    pinned: Sequence[Client] = ()
    backends: Sequence[Backend] = ()
    reached_limits: Sequence[ReachedLimit] = ()
    # By database and user: the servers that each application is using.
    holders: Mapping[tuple[str, str], Mapping[str, int]] = field(default_factory=dict)
    descriptor_limit: int = 0

    @property
    def lately(self) -> str:
        return f"in the last {_duration(self.stats.uptime)}"

    @property
    def just_now(self) -> str:
        return f"in the last {_duration(self.recent.uptime)}"

    def pool_setting(self, database: str, user: str, name: str) -> str:
        """The key that decides this setting for this pool."""
        for table, entry in (("users", user), ("databases", database)):
            layer = getattr(self.settings, table).get(entry)
            if layer is not None and getattr(layer.pool, name) is not None:
                return format_key((table, entry, "pool", name))
        return f"pool.{name}"


def _duration(seconds: float) -> str:
    if seconds < 1:
        return f"{seconds * 1000:.0f} ms"
    return f"{seconds:.0f} s" if seconds < 120 else f"{seconds / 60:.0f} min"


def _count(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


def _name_clients(clients: Sequence[Client]) -> str:
    tally = collections.Counter(client.application_name or client.address for client in clients)
    names = [name for name, _ in tally.most_common(MOST_NAMED)]
    return ", ".join(names) + (" and others" if len(tally) > MOST_NAMED else "")


def _by_pool(clients: Sequence[Client]) -> dict[tuple[str, str], list[Client]]:
    groups = collections.defaultdict(list)
    for client in clients:
        groups[client.database, client.user].append(client)
    return groups


def _blame(client: Client) -> dict[str, Any]:
    return {
        "application_name": client.application_name or None,
        "client_id": client.id,
        "query": client.query,
    }


def _heaviest_user(evidence: Evidence, pool: Pool) -> dict[str, Any]:
    """The application that holds most of a pool's servers, and its commonest statement."""
    listed = evidence.settings.databases.get(pool.database)
    shared = listed and listed.server_user
    holders, waiters = (
        [each for each in clients if (each.database, shared or each.user) == (pool.database, pool.user)]
        for clients in ([*evidence.active, *evidence.idle_in_transaction], evidence.waiting)
    )
    if not holders or not waiters:
        return {}
    held, queued = (
        collections.Counter(each.application_name for each in some) for some in (holders, waiters)
    )
    name = max(held, key=lambda name: (held[name], queued[name]))
    theirs = [client for client in holders if client.application_name == name]
    is_brief = all((client.transaction_age or client.state_for) < LONG_WAIT_SECONDS for client in theirs)
    if is_brief and 2 * queued[name] <= len(waiters):
        return {}  # it is only having its turn
    queries = collections.Counter(client.query for client in theirs)
    typical = max(theirs, key=lambda client: (queries[client.query], client.state_for))
    return _blame(typical)


def _empty_wakeups(evidence: Evidence) -> Iterator[Finding]:
    accept = evidence.stats.accept
    if not accept.accepted or accept.wakeups < LEAST_WAKEUPS:
        return
    if accept.empty_wakeups < EMPTY_WAKEUPS_PER_ACCEPT * accept.accepted:
        return
    if accept.effective == "herd":
        setting, suggested = "accept.strategy", "auto"
    elif evidence.settings.accept.wake == "all" and accept.effective in ("serial", "lifo"):
        setting, suggested = "accept.wake", "one"
    else:
        return
    yield Finding(
        code="empty_wakeups",
        severity="warning",
        subject="accept",
        summary=f"Each connection woke {accept.wakeups / accept.accepted:.0f} workers {evidence.lately}, "
        "and all but one for nothing.",
        remedy=f"Set {setting} to {suggested}, which wakes one.",
        setting=setting,
        suggested=suggested,
    )


def _listen_overflows(evidence: Evidence) -> Iterator[Finding]:
    listen = evidence.recent.listen
    if not listen.overflows:
        return
    wanted = max(4 * listen.backlog, 1024)
    is_clamped = listen.backlog < evidence.settings.listen.backlog
    yield Finding(
        code="listen_overflows",
        severity="critical",
        subject="listen",
        summary=f"The listen queue of {listen.backlog} overflowed {_count(listen.overflows, 'time')} "
        f"{evidence.just_now}; each costs a client a second or more.",
        remedy="Raise the kernel's net.core.somaxconn, which limits listen.backlog."
        if is_clamped
        else "Raise listen.backlog, or allow more workers if all are full.",
        setting="listen.backlog",
        suggested=None if is_clamped else wanted,
    )


def _no_spare_workers(evidence: Evidence) -> Iterator[Finding]:
    stats, settings = evidence.stats, evidence.settings
    if not stats.listen.queued:
        return
    if settings.listen.max_clients and stats.clients.total >= settings.listen.max_clients:
        setting, cause = "listen.max_clients", f"{_count(stats.clients.total, 'client')} are the most allowed"
    elif not stats.workers.spare and stats.workers.total >= settings.workers.max:
        setting, cause = "workers.max", "every worker is full"
    else:
        return
    yield Finding(
        code="not_accepting",
        severity="warning",
        subject="listen",
        summary=f"The listen queue holds {_count(stats.listen.queued, 'connection')}, because {cause}.",
        remedy=f"Raise {setting}.",
        setting=setting,
    )


class _Limit(NamedTuple):
    words: str
    setting: str | None = None
    suggested: int | None = None


def _limit_in_the_way(evidence: Evidence, pool: Pool) -> _Limit | None:
    settings = evidence.settings
    # Connections that are kept for other applications may never have been opened.
    kept = sum(table.reserved_servers for table in settings.applications.values())
    kept += pool.size // 5 if len(evidence.holders.get((pool.database, pool.user), ())) > 1 else 0
    if pool.servers and pool.servers + kept >= pool.size:
        key = evidence.pool_setting(pool.database, pool.user, "size")
        return _Limit(key, key, 2 * pool.size)
    for table, attribute in (("users", "user"), ("databases", "database")):
        name = getattr(pool, attribute)
        entry = getattr(settings, table).get(name)
        servers = sum(other.servers for other in evidence.pools if getattr(other, attribute) == name)
        if entry is not None and 0 < entry.max_servers <= servers:
            key = format_key((table, name, "max_servers"))
            return _Limit(key, key, 2 * entry.max_servers)
    given = settings.pool.backend_limit
    servers = sum(backend.servers for backend in evidence.backends if backend.name == pool.backend)
    if given != "auto" and 0 < given <= servers:
        return _Limit("pool.backend_limit", "pool.backend_limit", 2 * given)
    for limit in evidence.reached_limits:
        if limit.backend == pool.backend and limit.kind == "server":
            return _Limit("the server's max_connections")
        if limit.backend == pool.backend and limit.name == (
            pool.user if limit.kind == "role" else pool.dbname
        ):
            return _Limit(f"the CONNECTION LIMIT of {limit.kind} {limit.name}")
    return None


def _filled_by(evidence: Evidence, pool: Pool) -> str:
    holders = collections.Counter(evidence.holders.get((pool.database, pool.user), {}))
    most = [f'"{name}" uses {servers:,}' for name, servers in holders.most_common(MOST_NAMED) if servers]
    return f" Application {', '.join(most)}." if most else ""


def _saturated_pools(evidence: Evidence) -> Iterator[Finding]:
    for pool in evidence.pools:
        wait = max(pool.longest_wait, pool.wait_time.quantile(0.95))
        if pool.paused or (wait < LONG_WAIT_SECONDS and not pool.wait_timeouts):
            continue
        if (limit := _limit_in_the_way(evidence, pool)) is None:
            continue
        remedy = f"Raise {limit.words} if the server has capacity to spare, or shorten the transactions."
        if pool.mode == "session":
            remedy = f"Raise {limit.words}, or use transaction mode, in which idle clients hold no server."
        gave_up = f", and {pool.wait_timeouts:,} timed out {evidence.just_now}" if pool.wait_timeouts else ""
        yield Finding(
            code="pool_saturated",
            severity="critical" if pool.wait_timeouts else "warning",
            subject=f"{pool.user}@{pool.database}",
            summary=f"Clients of {pool.user}@{pool.database} wait {_duration(wait)} for one of its "
            f"{_count(pool.servers, 'server')}{gave_up}.{_filled_by(evidence, pool)}",
            remedy=remedy,
            setting=limit.setting,
            suggested=limit.suggested,
            **_heaviest_user(evidence, pool),
        )


def _idle_in_transaction(evidence: Evidence) -> Iterator[Finding]:
    idlers = [
        each for each in evidence.idle_in_transaction if each.state_for >= LONG_IDLE_IN_TRANSACTION_SECONDS
    ]
    for (database, user), clients in _by_pool(idlers).items():
        longest = max(clients, key=lambda client: client.state_for)
        yield Finding(
            code="idle_in_transaction",
            severity="warning",
            subject=f"{user}@{database}",
            summary=f"{user}@{database} has {_count(len(clients), 'client')} idle in a transaction for up to "
            f"{_duration(longest.state_for)}: {_name_clients(clients)}.",
            remedy="Each holds a server and its locks. End the transaction sooner, or set a time limit.",
            setting=evidence.pool_setting(database, user, "idle_in_transaction_timeout"),
            suggested="1min",
            **_blame(longest),
        )


def _blocked_clients(evidence: Evidence) -> Iterator[Finding]:
    blocked = [each for each in evidence.active if each.blocked_by and each.state_for >= LONG_BLOCKED_SECONDS]
    known = {
        client.id: client for client in (*evidence.active, *evidence.idle_in_transaction, *evidence.pinned)
    }
    for database in sorted({client.database for client in blocked}):
        clients = [client for client in blocked if client.database == database]
        waiters = {client.server_pid for client in evidence.active if client.blocked_by}
        tally = collections.Counter(blocker for client in clients for blocker in client.blocked_by)
        # The one to deal with is at the head of the chain.
        head = max(tally, key=lambda blocker: (blocker.server_pid not in waiters, tally[blocker]))
        holder = known.get(head.client_id or 0)
        name = f"{head.application_name or head.user or 'a transaction'} (server process {head.server_pid})"
        yield Finding(
            code="clients_blocked",
            severity="warning",
            subject=database,
            summary=f"{_count(len(clients), 'client')} of {database} ({_name_clients(clients)}) waited up to "
            f"{_duration(max(client.state_for for client in clients))} for a lock, behind {name}.",
            remedy="If it should not hold the lock, disconnect it."
            if head.client_id
            else "It is no client of this pooler: pg_terminate_backend() ends it.",
            **(_blame(holder) if holder else {"application_name": head.application_name or None}),
        )


def _pinned_clients(evidence: Evidence) -> Iterator[Finding]:
    for (database, user), clients in _by_pool(evidence.pinned).items():
        most = evidence.settings.pool_rules(database, user).max_pinned
        is_full = 0 < most <= len(clients)
        causes = [
            f"{words} ({_name_clients(those)})"
            for cause, words in PIN_WORDS.items()
            if (those := [client for client in clients if cause in client.pinned_by])
        ]
        yield Finding(
            code="pinned_clients",
            severity="warning" if is_full else "info",
            subject=f"{user}@{database}",
            summary=f"{user}@{database} has {_count(len(clients), 'client')} pinned by {'; '.join(causes)}.",
            remedy="No more may pin, so the next will wait. Release that state sooner, or raise the limit."
            if is_full
            else "Each keeps a server to itself until that state is gone.",
            setting=evidence.pool_setting(database, user, "max_pinned"),
        )


def _too_many_connections(evidence: Evidence) -> Iterator[Finding]:
    limit = evidence.settings.pool.backend_limit
    if limit == "auto":
        return
    for backend in evidence.backends:
        sizes = [pool.size for pool in evidence.pools if pool.backend == backend.name]
        possible = sum(sizes) or evidence.settings.pool.size
        possible = min(possible, limit or possible)
        if backend.max_connections is None or possible <= backend.max_connections:
            continue
        yield Finding(
            code="exceeds_max_connections",
            severity="warning",
            subject=backend.name,
            summary=f"The pools may open {possible:,} connections to {backend.name}, "
            f"whose max_connections leaves room for {backend.max_connections:,}.",
            remedy="Set pool.backend_limit to auto or below that, or lower pool.size.",
            setting="pool.backend_limit",
            suggested=max(backend.max_connections * 9 // 10, 1),
        )


def _too_few_descriptors(evidence: Evidence) -> Iterator[Finding]:
    settings = evidence.settings
    servers = sum(pool.size for pool in evidence.pools) or settings.pool.size
    clients = max(settings.listen.max_clients, evidence.stats.clients.total)
    share = settings.workers.clients_per_worker or -(-clients // settings.workers.max)
    for_worker = share + min(share, servers)
    for_keeper = settings.workers.max + servers
    for_supervisor = 2 * settings.workers.max
    needed = max(for_worker, for_keeper, for_supervisor) + SPARE_DESCRIPTORS
    if 0 < evidence.descriptor_limit < needed:
        yield Finding(
            code="too_few_descriptors",
            severity="warning",
            subject="system",
            summary=f"A process may open {evidence.descriptor_limit:,} files, "
            f"but these settings need {needed:,}.",
            remedy="Raise the hard limit (ulimit -n, or LimitNOFILE under systemd), or allow fewer clients.",
            setting="listen.max_clients" if for_worker >= max(for_keeper, for_supervisor) else "workers.max",
        )


def _crashed_workers(evidence: Evidence) -> Iterator[Finding]:
    if crashed := evidence.stats.workers.crashed:
        yield Finding(
            code="workers_crashed",
            severity="critical",
            subject="workers",
            summary=f"{_count(crashed, 'worker')} died {evidence.lately}, with the clients that they served.",
            remedy="The log names the signal; SIGKILL often means that the host ran out of memory.",
        )


_RULES: tuple[Callable[[Evidence], Iterator[Finding]], ...] = (
    _crashed_workers,
    _listen_overflows,
    _no_spare_workers,
    _blocked_clients,
    _saturated_pools,
    _empty_wakeups,
    _idle_in_transaction,
    _too_many_connections,
    _too_few_descriptors,
    _pinned_clients,
)


def _unexplained_waits(evidence: Evidence, found: Sequence[Finding]) -> Iterator[Finding]:
    """So that no long wait passes for health."""
    explained = {finding.subject for finding in found if finding.code == "pool_saturated"}
    answering = {backend.name for backend in evidence.backends if backend.state == "up"}
    for pool in evidence.pools:
        subject = f"{pool.user}@{pool.database}"
        is_stalled = pool.longest_wait >= LONG_STALL_SECONDS or pool.wait_timeouts
        if is_stalled and not pool.paused and pool.backend in answering and subject not in explained:
            yield Finding(
                code="clients_waiting",
                severity="critical" if pool.wait_timeouts else "warning",
                subject=subject,
                summary=f"Clients of {subject} wait long for a server, although the pool is not full.",
                remedy="The events say if the server refuses logins. Otherwise see max_servers.",
            )


def advise(evidence: Evidence) -> list[Finding]:
    found = [finding for rule in _RULES for finding in rule(evidence)]
    return [*found, *_unexplained_waits(evidence, found)]

"""A pooler's readings, laid out for a terminal. All text is escaped: clients choose much of it."""

from __future__ import annotations

import shutil
import sys
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Self

from rich.console import Console, Group, RenderableType
from rich.table import Column, Table
from rich.text import Text

from pgherd.api.client import ApiClient
from pgherd.model import Application, Backend, Client, Event, Finding, Pool, Statement, Stats
from pgherd.observe.logs import printable

ROOMY_WIDTH = 100
UNLIMITED_WIDTH = 4000

_STYLES = {"up": "green", "down": "red", "info": "cyan", "warning": "yellow", "critical": "red"}


@dataclass(frozen=True)
class Overview:
    stats: Stats
    backends: list[Backend]
    pools: list[Pool]
    advice: list[Finding]

    @classmethod
    def fetch(cls, api: ApiClient) -> Self:
        return cls(
            Stats.model_validate(api.get("/v1/stats")),
            [Backend.model_validate(each) for each in api.get_all("/v1/backends")],
            [Pool.model_validate(each) for each in api.get_all("/v1/pools")],
            [Finding.model_validate(each) for each in api.get("/v1/advice")],
        )

    def since(self, earlier: Self) -> Self:
        before = {pool.key: pool for pool in earlier.pools}
        pools = [pool - before.get(pool.key, pool) for pool in self.pools]
        return type(self)(self.stats - earlier.stats, self.backends, pools, self.advice)


def terminal() -> Console:
    """Lines that go to a pipe are neither cut nor wrapped."""
    return Console(width=shutil.get_terminal_size().columns if sys.stdout.isatty() else UNLIMITED_WIDTH)


def duration(seconds: float | None) -> str:
    if seconds is None:
        return "-"
    for unit, length, most in (("µs", 1e-6, 1e-3), ("ms", 1e-3, 1), ("s", 1, 120), ("min", 60, 7200)):
        if seconds < most:
            return f"{seconds / length:.0f} {unit}" if seconds else "0"
    return f"{seconds / 3600:.0f} h"


def _table(titles: Sequence[str], rows: Iterable[Sequence[object]]) -> Table:
    """A title that starts with `>` is of a column of numbers."""
    columns = [
        Column(title.lstrip(">"), justify="right" if title.startswith(">") else "left", overflow="fold")
        for title in titles
    ]
    is_narrow = terminal().width < ROOMY_WIDTH
    table = Table(*columns, box=None, pad_edge=False, collapse_padding=is_narrow, header_style="bold")
    for row in rows:
        cells = [printable(str(cell)) for cell in row]
        table.add_row(*(Text(cell, _STYLES.get(cell, "")) for cell in cells))
    return table


def _amount(count: int, seconds: float | None) -> str:
    return f"{count:,}" if seconds is None else f"{count / seconds:,.0f}/s"


def _summary(stats: Stats, seconds: float | None) -> Table:
    accept, clients, workers = stats.accept, stats.clients, stats.workers
    strategy = accept.strategy + (f" ({accept.effective})" if accept.effective != accept.strategy else "")
    wakeups = f", {accept.wakeups / accept.accepted:.1f} wake-ups each" if accept.accepted else ""
    lines = {
        "traffic": f"{_amount(stats.transactions, seconds)} transactions, "
        f"{_amount(stats.queries, seconds)} queries, {_amount(stats.errors, seconds)} errors",
        "clients": f"{clients.total:,}: {clients.waiting:,} waiting, {clients.pinned:,} pinned",
        "servers": f"{stats.servers.total:,}: {stats.servers.idle:,} idle",
        "workers": f"{workers.total:,}: {workers.spare:,} spare, {workers.crashed:,} crashed",
        "accept": f"{strategy}: {_amount(accept.accepted, seconds)} accepted{wakeups}",
        "listen": f"{stats.listen.queued:,} of {stats.listen.backlog:,} queued, "
        f"{stats.listen.overflows:,} overflows",
    }
    if stats.pausing:
        lines["pausing"] = "all databases" if "*" in stats.pausing else ", ".join(stats.pausing)
    elif stats.resumed:
        lines["paused"] = f"all databases but {', '.join(stats.resumed)}"
    elif stats.paused:
        lines["paused"] = "all databases" if "*" in stats.paused else ", ".join(stats.paused)
    summary = Table.grid(Column(style="bold"), Column(), padding=(0, 2))
    for name, line in lines.items():
        summary.add_row(name, Text(printable(line), "yellow" if name in ("paused", "pausing") else ""))
    return summary


def _backends(backends: list[Backend]) -> Table:
    rows = ((each.name, each.state, each.role, duration(each.lag), each.servers) for each in backends)
    return _table(("BACKEND", "STATE", "ROLE", ">LAG", ">SERVERS"), rows)


def _pools(pools: list[Pool], seconds: float | None) -> Table:
    titles = ("POOL", "MODE", ">CLIENTS", ">WAITING", ">PINNED", ">SERVERS", ">XACTS", ">WAIT95", ">QUERY95")
    spans_backends = len({pool.backend for pool in pools}) > 1
    rows = (
        (
            f"{pool.user}@{pool.database}" + (f" on {pool.backend}" if spans_backends else ""),
            pool.mode,
            pool.clients,
            pool.waiting,
            pool.pinned,
            f"{pool.servers}/{pool.size}",
            _amount(pool.transactions, seconds),
            *(
                duration(each.quantile(0.95) if each.count else None)
                for each in (pool.wait_time, pool.query_time)
            ),
        )
        for pool in sorted(pools, key=lambda pool: -pool.transactions)
    )
    return _table(titles, rows)


def _finding(finding: Finding) -> Text:
    words = printable(f"{finding.summary} {finding.remedy}")
    setting = f" [{finding.setting}]" if finding.setting else ""
    query = f"\n  {printable(finding.query)}" if finding.query else ""
    return Text.assemble((f"{finding.severity}: ", _STYLES[finding.severity]), words, (setting, "dim"), query)


def render_overview(title: str, overview: Overview, seconds: float | None = None) -> RenderableType:
    """With `seconds`, counters are shown as rates over that time."""
    parts: list[RenderableType] = [Text(title, "bold"), "", _summary(overview.stats, seconds)]
    if overview.advice:
        parts += ["", *map(_finding, overview.advice)]
    parts += ["", _backends(overview.backends)]
    if overview.pools:
        parts += ["", _pools(overview.pools, seconds)]
    return Group(*parts)


def render_applications(applications: Iterable[Application]) -> Table:
    rows = (
        (
            one.name,
            one.clients,
            one.servers,
            one.waiting,
            *map(duration, (one.server_seconds, one.wait_seconds)),
        )
        for one in applications
    )
    return _table(("APPLICATION", ">CLIENTS", ">SERVERS", ">WAITING", ">SERVER TIME", ">WAIT TIME"), rows)


def _with_sql(table: Table) -> Table:
    """Its last column takes the room that is left, on one line."""
    table.expand = sys.stdout.isatty()
    table.columns[-1].no_wrap, table.columns[-1].overflow, table.columns[-1].ratio = True, "ellipsis", 1
    return table


def _blockers(client: Client) -> str:
    return ",".join(f"{each.application_name or each.user}({each.server_pid})" for each in client.blocked_by)


def render_clients(clients: Iterable[Client]) -> Table:
    titles = ("ID", "DATABASE", "USER", "APPLICATION", "FROM", "STATE", ">FOR", ">SERVER PID", "PINNED BY")
    rows = (
        (
            client.id,
            client.database,
            client.user,
            client.application_name or "-",
            client.address,
            client.state,
            duration(client.state_for),
            client.server_pid or "-",
            ",".join(client.pinned_by) or "-",
            client.query or "-",
        )
        for client in clients
    )
    table = _with_sql(_table((*titles, "STATEMENT"), rows))
    table.columns[0].no_wrap = True
    return table


def render_running(clients: Iterable[Client]) -> Table:
    rows = (
        (
            client.application_name or client.address,
            client.state,
            duration(client.state_for),
            duration(client.transaction_age),
            client.server_pid or "-",
            _blockers(client) or "-",
            client.query or "-",
        )
        for client in clients
    )
    return _with_sql(_table(("CLIENT", "STATE", ">FOR", ">XACT", ">PID", "BLOCKED BY", "STATEMENT"), rows))


def render_statements(statements: Iterable[Statement], seconds: float | None = None) -> Table:
    """With `seconds`, counters are shown as rates over that time, and times as shares of it."""

    def spent(time: float) -> str:
        return duration(time) if seconds is None else f"{time / seconds:.0%}"

    titles = ("DATABASE", "APPLICATION", ">CALLS", ">ERRORS", ">ROWS", ">TIME", ">WAIT", ">P99", "STATEMENT")
    rows = (
        (
            each.database or "-",
            each.application_name or "-",
            *(_amount(count, seconds) for count in (each.calls, each.errors, each.rows)),
            spent(each.total_seconds),
            spent(each.wait_seconds),
            duration(each.p99_seconds),
            each.query,
        )
        for each in statements
    )
    return _with_sql(_table(titles, rows))


def render_event(event: Event) -> Text:
    began, ended = event.time.astimezone(), event.last_time.astimezone()
    notes = {
        "times": f"{event.count:,}" if event.count > 1 else None,
        "until": f"{ended:%T}" if (ended - began).total_seconds() >= 1 else None,
        "application": event.application_name,
        "database": event.database,
        "user": event.user,
        "from": event.address,
        "by": event.by,
    }
    listed = ", ".join(f"{name}: {value}" for name, value in notes.items() if value)
    return Text.assemble(
        f"{began:%F %T} ",
        (printable(event.kind), _STYLES[event.severity]),
        f" {printable(event.message)}",
        (printable(f" [{listed}]") if listed else "", "dim"),
        f"\n    {printable(event.query)}" if event.query else "",
    )

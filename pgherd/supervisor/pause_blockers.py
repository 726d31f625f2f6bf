"""Say who keeps a pause from becoming quiet."""

from pgherd.supervisor.models import Client, Server
from pgherd.supervisor.observer import Observer

MOST_NAMED = 10


def name_blockers(observer: Observer, database: str | None) -> list[str]:
    servers = observer.find_servers(database=database)
    blockers = [_describe(observer, server) for server in servers[:MOST_NAMED]]
    return blockers + ["and more"] * (len(servers) > MOST_NAMED)


def _describe(observer: Observer, server: Server) -> str:
    pool = f"user {server.user!r}, database {server.database!r}"
    process = f"server process {server.pid or 0}"
    holders = observer.find_clients(id=server.client_id)[:1] if server.client_id else []
    if not holders:
        return f"{process} ({pool}) is still open"
    client = holders[0]
    return (
        f"client {client.id} ({pool}, application {client.application_name!r}) {_doing(client)} on {process}"
    )


def _doing(client: Client) -> str:
    if client.state == "idle":
        return "is pinned" if client.pinned_by else "is in session mode"
    return "is idle in a transaction" if client.state == "idle_in_transaction" else "is active"

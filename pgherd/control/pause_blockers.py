"""Say who keeps a pause from becoming quiet, and by what."""

from pgherd.ipc.board import Board
from pgherd.ipc.board_rows import client_rows, server_rows
from pgherd.model import PIN_WORDS, Client, Server

MOST_NAMED = 10


def name_blockers(board: Board, database: str | None) -> list[str]:
    """Those that have stood still for longest come first."""
    servers = server_rows(board.handle, str, database=database)[:]
    held = {server.client_id for server in servers}
    holders = {client.id: client for client in client_rows(board.handle, database=database).among(held)[:]}
    pairs = [(server, holders.get(server.client_id or 0)) for server in servers]
    pairs.sort(key=lambda pair: (pair[1] is None, -(pair[1] or pair[0]).state_for))
    unnamed = len(pairs) - MOST_NAMED
    return [_describe(*pair) for pair in pairs[:MOST_NAMED]] + [f"and {unnamed} more"] * (unnamed > 0)


def _describe(server: Server, client: Client | None) -> str:
    pool = f"user {server.user!r}, database {server.database!r}"
    process = f"server process {server.pid or 0}"
    if client is None:
        return f"{process} ({pool}) is still {server.state}"
    who = f"client {client.id} from {client.address} ({pool}, application {client.application_name!r})"
    return f"{who} {_doing(client)} for {client.state_for:.1f} s on {process}"


def _doing(client: Client) -> str:
    states = {"idle": "idle", "idle_in_transaction": "idle in a transaction", "active": "running a statement"}
    doing = f"has been {states.get(client.state, 'waiting')}"
    if client.pinned_by:
        return f"is pinned by {' and '.join(PIN_WORDS[cause] for cause in client.pinned_by)}, and {doing}"
    return f"is in session mode, and {doing}" if client.mode == "session" else doing

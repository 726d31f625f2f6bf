"""The routes that only look: counters, lists and advice."""

import os
from typing import Annotated, Any, Protocol, get_args

from fastapi import APIRouter, Query, Request, Response
from pydantic import BaseModel, Field
from pydantic_core import to_json

from pgherd.api.replies import About, failures
from pgherd.base.version import __version__
from pgherd.config import Sources
from pgherd.model import (
    Application,
    Backend,
    Client,
    ClientOrder,
    ClientState,
    Finding,
    Pool,
    Server,
    ServerState,
    Stats,
    Worker,
    WorkerState,
)
from pgherd.observe.blockers import Blockers
from pgherd.observe.observer import Observer

LIST_REPLIES: dict[int | str, dict[str, Any]] = failures(422) | {
    200: {
        "headers": {
            "X-Total-Count": {"description": "How many match in all.", "schema": {"type": "integer"}},
            "Link": {"description": "The next and previous pages, if any.", "schema": {"type": "string"}},
        }
    }
}

SEARCH = Field(None, max_length=200, description="Words that must all occur in it, in any letter case.")


def sort_field(orders: Any) -> Any:
    names = get_args(orders)
    description = f"One of {', '.join(names)}; with `-` before it for the greatest first."
    return Field(None, pattern=f"^-?({'|'.join(names)})$", description=description)


class Items(Protocol):
    def __len__(self) -> int: ...

    def __getitem__(self, part: slice, /) -> list[Any]: ...


class Page(BaseModel):
    offset: int = Field(0, ge=0, le=2**31, description="Leave out this many.")
    limit: int = Field(1000, ge=1, le=5000, description="Return at most this many.")

    @property
    def filters(self) -> dict[str, Any]:
        return self.model_dump(exclude={"offset", "limit"}, exclude_none=True)

    def of(self, items: Items, request: Request) -> Response:
        end = self.offset + self.limit
        neighbours = {"next": end} if end < len(items) else {}
        if self.offset:
            neighbours["prev"] = max(self.offset - self.limit, 0)
        links = [
            f'<{request.url.include_query_params(offset=offset, limit=self.limit)}>; rel="{relation}"'
            for relation, offset in neighbours.items()
        ]
        headers = {"X-Total-Count": str(len(items))} | ({"Link": ", ".join(links)} if links else {})
        return Response(to_json(items[self.offset : end]), headers=headers, media_type="application/json")


class WorkerPage(Page):
    state: WorkerState | None = None


class PoolPage(Page):
    database: str | None = None
    user: str | None = None
    backend: str | None = None


class ClientPage(Page):
    database: str | None = None
    user: str | None = None
    application_name: str | None = None
    state: ClientState | None = None
    pinned: bool | None = None
    worker: int | None = Field(None, description="The process id of a worker.")
    server_pid: int | None = Field(None, ge=1, description="The client behind this PostgreSQL process.")
    search: str | None = SEARCH
    sort: str | None = sort_field(ClientOrder)


class ServerPage(PoolPage):
    state: ServerState | None = None
    worker: int | None = Field(None, description="The process id of a worker.")
    pid: int | None = Field(None, ge=1, description="The process id in PostgreSQL.")


def add_routes(router: APIRouter, observer: Observer, blockers: Blockers, sources: Sources | None) -> None:
    @router.get("/about")
    async def about(request: Request) -> About:
        """Which pooler this is, and what the token allows."""
        file = sources.file if sources else None
        return About(
            version=__version__,
            pid=os.getpid(),
            settings_file=str(file.absolute()) if file else None,
            may_write=request.auth == "write",
        )

    @router.get("/stats", response_model=Stats)
    async def stats() -> Response:
        """Counters, which never fall, and readings of the moment."""
        return Response(to_json(observer.stats()), media_type="application/json")

    @router.get("/advice")
    async def advice() -> list[Finding]:
        """What is wrong and which setting to change, most urgent first."""
        await blockers.catch_up()
        return observer.advice()

    @router.get("/workers", response_model=list[Worker], responses=LIST_REPLIES)
    async def workers(request: Request, page: Annotated[WorkerPage, Query()]) -> Response:
        return page.of(observer.find_workers(**page.filters), request)

    @router.get("/pools", response_model=list[Pool], responses=LIST_REPLIES)
    async def pools(request: Request, page: Annotated[PoolPage, Query()]) -> Response:
        wanted = page.filters.items()
        matches = [
            pool for pool in observer.pools() if all(getattr(pool, key) == value for key, value in wanted)
        ]
        return page.of(matches, request)

    @router.get("/applications", response_model=list[Application], responses=LIST_REPLIES)
    async def applications(request: Request, page: Annotated[Page, Query()]) -> Response:
        """Use and waiting by `application_name`. Those that use most servers come first."""
        return page.of(observer.applications(), request)

    @router.get("/clients", response_model=list[Client], responses=LIST_REPLIES)
    async def clients(request: Request, page: Annotated[ClientPage, Query()]) -> Response:
        await blockers.catch_up()
        return page.of(observer.find_clients(**page.filters), request)

    @router.get("/clients/{id}", responses=failures(404, 422))
    async def client(id: int) -> Client:
        await blockers.catch_up()
        return observer.client(id)

    @router.get("/servers", response_model=list[Server], responses=LIST_REPLIES)
    async def servers(request: Request, page: Annotated[ServerPage, Query()]) -> Response:
        return page.of(observer.find_servers(**page.filters), request)

    @router.get("/backends", response_model=list[Backend], responses=LIST_REPLIES)
    async def backends(request: Request, page: Annotated[Page, Query()]) -> Response:
        return page.of(observer.backends(), request)

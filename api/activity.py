"""The routes that tell what has run and what has happened."""

from typing import Annotated

from fastapi import APIRouter, Query, Request, Response
from pydantic import BaseModel, Field
from pydantic_core import to_json

from pgherd.api.readings import LIST_REPLIES, SEARCH, Page, sort_field
from pgherd.api.replies import Health, failures
from pgherd.errors import SettingsError
from pgherd.model import Event, EventOrder, Sample, Severity, Statement, StatementOrder
from pgherd.observe.activity import Activity

_SINCE = "A duration back from now, such as `10min`; an ISO time; or a Unix time."


class StatementPage(Page):
    database: str | None = None
    application_name: str | None = None
    search: str | None = SEARCH
    sort: str | None = sort_field(StatementOrder)


class EventPage(Page):
    since: str | None = Field(None, description=_SINCE)
    kind: str | None = None
    severity: Severity | None = Field(None, description="This or worse.")
    search: str | None = SEARCH
    sort: str | None = sort_field(EventOrder)


class Period(BaseModel):
    since: str | None = Field(None, description=f"{_SINCE} By default, all that is kept.")
    step: str | None = Field(
        None, description="The length of a sample. By default, the shortest that is kept."
    )
    database: str | None = None
    user: str | None = None
    backend: str | None = None


def add_routes(router: APIRouter, activity: Activity) -> None:
    @router.get("/statements", response_model=list[Statement], responses=LIST_REPLIES)
    async def statements(request: Request, page: Annotated[StatementPage, Query()]) -> Response:
        """By masked text, database and application. Those that took the most time in all come first."""
        return page.of(await activity.statements.find(**page.filters), request)

    @router.delete("/statements", responses=failures(422))
    async def reset_statements(request: Request) -> Health:
        """Forget the statistics of all statements."""
        if request.query_params:  # a filter must not come to mean "all statements"
            raise SettingsError.at("", "a reset is for all statements, and takes no parameter")
        await activity.statements.reset()
        return Health(status="ok")

    @router.get("/events", response_model=list[Event], responses=LIST_REPLIES)
    async def events(request: Request, page: Annotated[EventPage, Query()]) -> Response:
        """Newest first. A burst is one event, with a count."""
        return page.of(await activity.events(**page.filters), request)

    @router.get("/history", response_model=list[Sample], responses=failures(422))
    async def history(period: Annotated[Period, Query()]) -> Response:
        """Rates and gauges of up to a day, oldest first: of the whole pooler, or of the pools that match."""
        samples = activity.history(**period.model_dump(exclude_none=True))
        return Response(to_json(samples), media_type="application/json")

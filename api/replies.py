"""The bodies that only the REST API has, and how failures become replies."""

import json
from collections.abc import Iterable, Mapping
from datetime import datetime
from typing import Any

from fastapi import FastAPI, Request, Response
from fastapi.exceptions import RequestValidationError
from starlette.exceptions import HTTPException

from pgherd.errors import NotFoundError, NotRunningError, PgherdError, SettingsConflictError, SettingsError
from pgherd.model import Difference, Reading

MAX_PROBLEMS = 100

_STATUSES = {SettingsError: 422, SettingsConflictError: 412, NotFoundError: 404, NotRunningError: 503}
_MEANINGS = {
    400: "The body is not JSON.",
    401: "The token is missing or wrong.",
    403: "The token is read-only, or the request came from another origin.",
    404: "There is no such thing.",
    409: "It could not be done, and nothing has changed.",
    412: "The settings have changed since the ETag in If-Match was given.",
    413: "The body is larger than 1 MB.",
    415: "The body is not of a JSON media type.",
    422: "A setting or parameter is not valid; `errors` names it.",
    503: "The pooler is shutting down.",
}


class Fault(Reading):
    key: str
    """The setting or parameter; empty if no one is at fault."""
    message: str


class Failure(Reading):
    detail: str
    """Fit to show as it is."""
    errors: list[Fault]


class Health(Reading):
    status: str


class About(Reading):
    version: str
    pid: int
    """Of the supervisor."""
    settings_file: str | None
    may_write: bool
    """Whether the token of this request may change things."""


class PastChange(Reading):
    time: datetime
    age: float
    """Seconds since then."""
    source: str
    """`api`, `reload` or `python`."""
    by: str
    """Who asked for it."""
    revision: int
    differences: list[Difference]


class ChangeOutcome(Reading):
    revision: int
    differences: list[Difference]
    dry_run: bool
    persisted: bool
    lagging: list[int]
    """The process ids of workers that do not run the new settings yet. Empty when all is well."""
    warnings: list[str]


class PauseState(Reading):
    paused: tuple[str, ...]
    """The paused databases; `*` stands for all."""


def failures(*statuses: int) -> dict[int | str, dict[str, Any]]:
    """For a route's `responses`."""
    return {status: {"model": Failure, "description": _MEANINGS[status]} for status in statuses}


def _reply(
    status: int, detail: str, faults: Iterable[tuple[str, str]] = (), headers: Mapping[str, str] | None = None
) -> Response:
    errors = [{"key": key, "message": message} for key, message in faults]
    # json.dumps escapes all that is not ASCII, so that half a surrogate pair from a request can be quoted.
    return Response(json.dumps({"detail": detail, "errors": errors}), status, headers, "application/json")


def explain_failures(app: FastAPI) -> None:
    @app.exception_handler(PgherdError)
    async def refused(_: Request, error: PgherdError) -> Response:
        status = next((status for kind, status in _STATUSES.items() if isinstance(error, kind)), 409)
        if not isinstance(error, SettingsError):
            return _reply(status, str(error))
        problems = error.problems[:MAX_PROBLEMS]
        return _reply(status, "\n".join(map(str, problems)), [(each.key, each.message) for each in problems])

    @app.exception_handler(RequestValidationError)
    async def bad_parameter(_: Request, error: RequestValidationError) -> Response:
        faults = [
            (str(each["loc"][-1]), "unknown parameter" if each["type"] == "extra_forbidden" else each["msg"])
            for each in error.errors()
        ]
        return _reply(422, "\n".join(map(": ".join, faults)), faults)

    @app.exception_handler(HTTPException)
    async def bad_request(_: Request, error: HTTPException) -> Response:
        return _reply(error.status_code, error.detail, headers=error.headers)

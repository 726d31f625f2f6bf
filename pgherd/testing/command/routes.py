"""The routes by which tests in any language get databases, inject faults and read captured queries.

They are plain functions, which FastAPI runs on threads, since what they call waits for the pooler's.
"""

import itertools
from typing import Annotated, Generic, TypeVar

from fastapi import APIRouter, Body, Depends, HTTPException, Query, Request

from pgherd.api.replies import failures
from pgherd.errors import NotFoundError, PgherdError, SettingsError
from pgherd.observe.hooks import Trace
from pgherd.testing.capture import Capture, Recorder
from pgherd.testing.command.bodies import CaptureReport, FaultReport, FaultRequest, Scoped, TestDatabase
from pgherd.testing.command.provider import Provider
from pgherd.testing.controls import hooks_of
from pgherd.testing.faults import Fault

MAX_OPEN = 500  # faults, or captures
MAX_CAPTURED_BYTES = 20 * 10**6
BYTES_FOR_EACH_TRACE = 100

T = TypeVar("T")


class _Registry(Generic[T]):
    def __init__(self, noun: str) -> None:
        self._noun = noun
        self._serial = itertools.count(1)
        self.open: dict[int, T] = {}

    def next_id(self) -> int:
        if len(self.open) >= MAX_OPEN:
            raise PgherdError(f"there are {MAX_OPEN} {self._noun}s: delete each when its test ends")
        return next(self._serial)

    def get(self, id: int) -> T:
        if (found := self.open.get(id)) is None:
            raise NotFoundError(f"there is no {self._noun} {id}")
        return found


class _BoundedRecorder(Recorder):
    """A test that fails may never delete its capture."""

    size = 0

    def observe(self, trace: Trace) -> None:
        if self.size <= MAX_CAPTURED_BYTES and self.database in (None, trace.database):
            self.size += len(trace.sql) + BYTES_FOR_EACH_TRACE
            super().observe(trace)


def router_for(provider: Provider) -> APIRouter:
    router = APIRouter(prefix="/v1/test", tags=["tests"], responses=failures(401, 403, 404, 409, 415, 422))
    _add_databases(router, provider)
    _add_faults(router, provider)
    _add_captures(router, provider)
    return router


async def _expect_json_body(request: Request) -> None:
    """A `database` that was put in the URL must not come to mean "all databases"."""
    for name in request.query_params:
        raise SettingsError.at(name, "belongs in the JSON body, not in the URL")
    if await request.body() and "json" not in request.headers.get("content-type", "").lower():
        raise HTTPException(415, "Content-Type must be application/json")


def _add_databases(router: APIRouter, provider: Provider) -> None:
    def describe(name: str) -> TestDatabase:
        pooled, databases = provider.address(name), provider.template.databases
        return TestDatabase(
            name=name,
            url=pooled.url(),
            direct_url=provider.address(name, direct=True).url(),
            role_url=provider.address(name, user=databases.role).url() if databases.has_role else None,
            host=pooled.host,
            port=pooled.port,
            user=pooled.user,
            password=pooled.password,
        )

    @router.get("/databases")
    def list_test_databases() -> list[TestDatabase]:
        return list(map(describe, provider.names()))

    @router.post("/databases", status_code=201)
    def create_test_database() -> TestDatabase:
        """A fresh copy of the template."""
        return describe(provider.create())

    @router.post("/databases/{name}/reset")
    def reset_test_database(name: str) -> TestDatabase:
        """Have the same name lead to a fresh copy. Clients that hold a server connection are disconnected."""
        provider.reset(name)
        return describe(name)

    @router.delete("/databases/{name}")
    def delete_test_database(name: str) -> TestDatabase:
        """Disconnect its clients, and drop it. Returns it as it was."""
        was = describe(name)
        provider.delete(name)
        return was


def _add_faults(router: APIRouter, provider: Provider) -> None:
    faults = _Registry[tuple[FaultRequest, Fault]]("fault")

    def report(id: int, request: FaultRequest, fault: Fault) -> FaultReport:
        return FaultReport(id=id, kind=request.kind, hits=fault.hits)

    def undo(id: int, request: FaultRequest, fault: Fault) -> FaultReport:
        fault.undo()
        faults.open.pop(id, None)
        return report(id, request, fault)

    @router.post("/faults", status_code=201, dependencies=[Depends(_expect_json_body)])
    def inject_fault(request: Annotated[FaultRequest, Body(discriminator="kind")]) -> FaultReport:
        """Returns once the fault is in force in every worker."""
        id, database = faults.next_id(), _database_of(request)
        if database is not None:
            provider.require(database)
        try:
            fault = request.impose(provider.stage.faults_for(database))
        except ValueError as error:
            raise SettingsError.at("", str(error)) from None
        if fault is None:
            return FaultReport(id=None, kind=request.kind, hits=0)
        faults.open[id] = request, fault
        return report(id, request, fault)

    @router.get("/faults/{id}")
    def read_fault(id: int) -> FaultReport:
        return report(id, *faults.get(id))

    @router.delete("/faults/{id}")
    def undo_fault(id: int) -> FaultReport:
        return undo(id, *faults.get(id))

    @router.delete("/faults")
    def undo_faults(scope: Annotated[Scoped, Query()]) -> list[FaultReport]:
        """All, or those of one database."""
        return [
            undo(id, request, fault)
            for id, (request, fault) in list(faults.open.items())
            if scope.database in (None, _database_of(request))
        ]


def _database_of(request: FaultRequest) -> str | None:
    return request.database if isinstance(request, Scoped) else None


def _add_captures(router: APIRouter, provider: Provider) -> None:
    pooler = provider.stage.pooler
    hooks = hooks_of(pooler)
    captures = _Registry[_BoundedRecorder]("capture")

    def report(id: int, recorder: _BoundedRecorder) -> CaptureReport:
        if recorder.size > MAX_CAPTURED_BYTES:
            raise PgherdError(f"capture {id} has passed {MAX_CAPTURED_BYTES // 10**6} MB, and is incomplete")
        seen = Capture(recorder, catch_up=lambda: None)
        lists = CaptureReport.model_fields.keys() - {"id"}
        return CaptureReport(id=id, **{name: getattr(seen, name) for name in lists})

    @router.post("/captures", status_code=201, dependencies=[Depends(_expect_json_body)])
    def begin_capture(scope: Scoped | None = None) -> CaptureReport:
        """Record what passes from now on."""
        id, recorder = captures.next_id(), _BoundedRecorder(scope.database if scope else None)
        if recorder.database is not None:
            provider.require(recorder.database)
        pooler.run(hooks.catch_up())
        pooler.run(hooks.attach(recorder))
        captures.open[id] = recorder
        return report(id, recorder)

    @router.get("/captures/{id}")
    def read_capture(id: int) -> CaptureReport:
        pooler.run(hooks.catch_up())
        return report(id, captures.get(id))

    @router.delete("/captures/{id}")
    def end_capture(id: int) -> CaptureReport:
        """Returns all that it recorded."""
        recorder = captures.get(id)
        pooler.run(hooks.catch_up())
        pooler.run(hooks.detach(recorder))
        captures.open.pop(id, None)
        return report(id, recorder)

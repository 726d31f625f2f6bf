"""The routes that act on the running pooler without changing its settings."""

from typing import Annotated, get_args

from fastapi import APIRouter, Depends, Query, Request
from pydantic import BaseModel, ConfigDict, Field

from pgherd.api.replies import PauseState, failures
from pgherd.control.actions import Actions
from pgherd.errors import NotFoundError, SettingsError
from pgherd.model import Client, Shutout, ShutoutKind, Worker
from pgherd.observe.observer import Observer
from pgherd.upgrade.component import Upgrade, UpgradeStatus
from pgherd.upgrade.preflight import UpgradeError


class Scope(BaseModel):
    # A misspelt `database` must not come to mean "all databases".
    model_config = ConfigDict(extra="forbid")

    database: str | None = Field(None, description="As clients name it; by default, all.")


class PauseScope(Scope):
    timeout: float | None = Field(
        None, gt=0, le=86400, description="Seconds; by default `pool.pause_timeout`."
    )


class Subject(BaseModel):
    model_config = ConfigDict(extra="forbid")

    application: str | None = Field(None, description="An `application_name`; `*` stands for any text.")
    user: str | None = None
    database: str | None = Field(None, description="As clients name it.")

    def named(self) -> tuple[ShutoutKind, str]:
        given = [(kind, name) for kind in get_args(ShutoutKind) if (name := getattr(self, kind)) is not None]
        if len(given) != 1:
            raise SettingsError.at("", "give exactly one of application, user and database")
        return given[0]


class SubjectToDisable(Subject):
    disconnect: bool = Field(False, description="Also end the clients that it has, with 57P01.")


async def _refuse_body(request: Request) -> None:
    """A `database` that was put in the body must not come to mean "all databases"."""
    if b"".join((await request.body()).split()) not in (b"", b"{}", b"null"):
        raise SettingsError.at(
            "", "this request takes no body: give parameters in the URL, as ?database=NAME"
        )


def add_routes(router: APIRouter, observer: Observer, actions: Actions, upgrader: Upgrade | None) -> None:
    def upgradable() -> Upgrade:
        if upgrader is None:
            raise UpgradeError("only a pooler that was started by `pgherd run` can be upgraded in place")
        return upgrader

    responses = failures(404, 409, 422, 503)

    @router.post("/pause", responses=responses, dependencies=[Depends(_refuse_body)])
    async def pause(scope: Annotated[PauseScope, Query()]) -> PauseState:
        """Let transactions finish, hold new ones, and close the server connections.

        Returns when all is quiet. If the time runs out, the pause is undone, and 409 names who held it up.
        """
        await actions.pause(scope.database, scope.timeout)
        return PauseState(paused=observer.paused())

    @router.post("/resume", responses=responses, dependencies=[Depends(_refuse_body)])
    async def resume(scope: Annotated[Scope, Query()]) -> PauseState:
        await actions.resume(scope.database)
        return PauseState(paused=observer.paused())

    @router.post("/reconnect", responses=responses, dependencies=[Depends(_refuse_body)])
    async def reconnect(scope: Annotated[Scope, Query()]) -> PauseState:
        """Close each server connection as soon as no client holds it."""
        await actions.reconnect(scope.database)
        return PauseState(paused=observer.paused())

    @router.post("/disable", responses=responses, dependencies=[Depends(_refuse_body)])
    async def disable(subject: Annotated[SubjectToDisable, Query()]) -> list[Shutout]:
        """Refuse new clients of one application, user or database. Returns all that are disabled."""
        await actions.disable(*subject.named(), disconnect=subject.disconnect)
        return actions.disabled()

    @router.post("/enable", responses=responses, dependencies=[Depends(_refuse_body)])
    async def enable(subject: Annotated[Subject, Query()]) -> list[Shutout]:
        """Let it in again. Returns all that are still disabled."""
        await actions.enable(*subject.named())
        return actions.disabled()

    @router.get("/disabled")
    async def disabled() -> list[Shutout]:
        return actions.disabled()

    @router.post("/clients/{id}/cancel", responses=responses)
    async def cancel_query(id: int) -> Client:
        """Cancel the client's running or waiting statement, if it has one. Returns the client as it was."""
        client = observer.client(id)
        await actions.cancel_client(id)
        return client

    @router.post("/clients/{id}/disconnect", responses=responses)
    async def disconnect_client(id: int) -> Client:
        """End the client's connection with 57P01, and roll back its transaction. Returns it as it was."""
        client = observer.client(id)
        await actions.disconnect_client(id)
        return client

    @router.post("/workers/{pid}/retire", responses=responses)
    async def retire_worker(pid: int) -> Worker:
        """Replace a worker. Its clients move to others as they fall idle. Returns it as it was."""
        worker = next((worker for worker in observer.workers() if worker.pid == pid), None)
        if worker is None:
            raise NotFoundError(f"there is no worker {pid}")
        await actions.retire_worker(pid)
        return worker

    @router.post("/upgrade", status_code=202, responses=failures(409, 503))
    async def upgrade() -> UpgradeStatus:
        """Try the installed version on the present settings, and then replace the supervisor with it."""
        return await upgradable().request()

    @router.get("/upgrade", responses=failures(409))
    async def upgrade_status() -> UpgradeStatus:
        return upgradable().status()

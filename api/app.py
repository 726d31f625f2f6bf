"""The FastAPI application: its routes put together, and those outside /v1."""

import asyncio
import importlib.util
from collections.abc import Callable
from pathlib import Path
from typing import Any

from fastapi import APIRouter, FastAPI, HTTPException, Response
from fastapi.responses import PlainTextResponse

from pgherd.api import actions, activity, configuration, readings
from pgherd.api.replies import Health, explain_failures, failures
from pgherd.api.schema import describe_settings
from pgherd.base.version import __version__
from pgherd.component import Phase
from pgherd.control.actions import Actions
from pgherd.control.reconfigure import Reconfiguration
from pgherd.observe.activity import Activity
from pgherd.observe.observer import Observer
from pgherd.upgrade.component import Upgrade

CONSOLE = Path(__file__).parent / "console"

_MEDIA_TYPES = {".html": "text/html", ".css": "text/css", ".js": "text/javascript", ".svg": "image/svg+xml"}
_SWAGGER_FILES = ("swagger-ui-bundle.js", "swagger-ui.css")


class _Application(FastAPI):
    def openapi(self) -> dict[str, Any]:
        if self.openapi_schema is not None:
            return self.openapi_schema
        document = super().openapi()
        describe_settings(document)
        document["components"]["securitySchemes"] = {"token": {"type": "http", "scheme": "bearer"}}
        for path, operations in document["paths"].items():
            for operation in operations.values():
                if path.startswith("/v1"):
                    operation["security"] = [{"token": []}]
                elif path == "/metrics":
                    operation["security"] = [{"token": []}, {}]
        return document


def _file(path: Path) -> Response:
    return Response(path.read_bytes(), media_type=_MEDIA_TYPES[path.suffix])


def _add_pages(app: FastAPI) -> None:
    files = {path.name: path for path in CONSOLE.iterdir() if path.suffix in _MEDIA_TYPES}
    swagger = importlib.util.find_spec("fastapi_offline")
    if swagger is not None and swagger.origin is not None:
        files |= {name: Path(swagger.origin).with_name("static") / name for name in _SWAGGER_FILES}

    @app.api_route("/", methods=["GET", "HEAD"], include_in_schema=False)
    async def console() -> Response:
        return _file(files["index.html"])

    @app.get("/docs", include_in_schema=False)
    async def docs() -> Response:
        return _file(files["docs.html"])

    @app.get("/console/{name}", include_in_schema=False)
    async def asset(name: str) -> Response:
        if name not in files:
            raise HTTPException(404)
        return _file(files[name])


def _add_probes(app: FastAPI, phase: Phase, observer: Observer) -> None:
    @app.head("/healthz", include_in_schema=False)
    @app.get("/healthz", tags=["probes"])
    async def healthz() -> Health:
        """The supervisor is alive."""
        return Health(status="ok")

    @app.head("/readyz", include_in_schema=False)
    @app.get("/readyz", tags=["probes"], responses=failures(503))
    async def readyz() -> Health:
        """A new client would find a worker. A pause, or a backend that is down, does not change this."""
        if phase.is_leaving or phase.is_draining:
            raise HTTPException(503, "pgherd is shutting down")
        if phase.name != "running" or not observer.has_ready_worker:
            raise HTTPException(503, "no worker is ready")
        return Health(status="ok")

    @app.get("/metrics", tags=["probes"], response_class=PlainTextResponse, responses=failures(401))
    async def metrics() -> Response:
        """For Prometheus. Needs a token unless the API serves only loopback."""
        from pgherd.api.metrics import CONTENT_TYPE, Scrape  # prometheus_client is loaded only if needed

        scrape = Scrape(
            stats=observer.stats(),
            pools=[pool for pool in observer.pools(include_freed=True) if pool.has_served],
            pinned=observer.find_clients(pinned=True)[:],
            backends=observer.backends(),
            findings=observer.advice(),
            applications=observer.applications(),
        )
        return Response(await asyncio.to_thread(scrape.render), media_type=CONTENT_TYPE)


def create_app(
    phase: Phase,
    observer: Observer,
    past: Activity,
    reconfiguration: Reconfiguration,
    control: Actions,
    upgrade: Upgrade | None,
) -> FastAPI:
    """It checks no token: serve it behind `Guard`."""
    app = _Application(
        title="pgherd",
        summary="Watch and change a running PostgreSQL connection pooler.",
        version=__version__,
        docs_url=None,
        redoc_url=None,
        redirect_slashes=False,
        generate_unique_id_function=lambda route: route.name,
    )
    explain_failures(app)

    def add(tag: str, add_routes: Callable[..., None], *parts: object) -> None:
        router = APIRouter(prefix="/v1", tags=[tag], responses=failures(401, 403))
        add_routes(router, *parts)
        app.include_router(router)

    add("readings", readings.add_routes, observer, past.blockers, reconfiguration.sources)
    add("activity", activity.add_routes, past)
    add("settings", configuration.add_routes, reconfiguration)
    add("actions", actions.add_routes, observer, control, upgrade)
    _add_probes(app, phase, observer)
    _add_pages(app)
    return app

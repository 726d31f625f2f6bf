"""The routes that read and change the settings."""

import json
import secrets
from collections.abc import Iterator
from datetime import UTC, datetime
from typing import Annotated, Any, NoReturn

from fastapi import APIRouter, Header, HTTPException, Query, Request, Response
from fastapi.responses import JSONResponse
from pydantic import BaseModel, ConfigDict, Field

from pgherd.api.replies import ChangeOutcome, PastChange, failures
from pgherd.config import Settings, Sources
from pgherd.config.backend_url import BackendUrl
from pgherd.config.keys import format_key, holds_urls
from pgherd.control.reconfigure import Applied, Reconfiguration
from pgherd.errors import PgherdError, SettingsError
from pgherd.model import Difference

PATCH_MEDIA_TYPES = ("application/merge-patch+json", "application/json")

_ETAG = {"headers": {"ETag": {"description": "For If-Match.", "schema": {"type": "string"}}}}
_PATCH_BODY = {
    "schema": {"$ref": "#/components/schemas/SettingsPatch"},
    "example": {"pool": {"size": 30}, "accept": {"strategy": "lifo"}},
}


class PatchOptions(BaseModel):
    # A misspelt `dry_run` must not make a change.
    model_config = ConfigDict(extra="forbid")

    dry_run: bool = Field(False, description="Check the change and show the difference, but do not make it.")
    persist: bool = Field(False, description="Also write it to the settings file.")


class ReloadOptions(BaseModel):
    # A `dry_run` must not be passed over, since a reload undoes changes.
    model_config = ConfigDict(extra="forbid")

    database: str | None = Field(None, description="Makes no difference: the settings are one whole.")


def _refuse_constant(name: str) -> NoReturn:
    raise ValueError(f"{name} is not allowed")


async def _read_patch(request: Request) -> dict[str, Any]:
    media_type = request.headers.get("content-type", "").partition(";")[0].strip().lower()
    if media_type not in PATCH_MEDIA_TYPES:
        raise HTTPException(415, f"Content-Type must be {' or '.join(PATCH_MEDIA_TYPES)}")
    try:
        patch = json.loads(await request.body(), parse_constant=_refuse_constant)
    except (ValueError, RecursionError) as error:
        raise HTTPException(400, f"the body is not JSON: {error}") from None
    if not isinstance(patch, dict):
        raise SettingsError.at("", 'the body must be an object, such as {"pool": {"size": 30}}')
    return patch


def _refuse_slips(patch: dict[str, Any], settings: Settings) -> None:
    """PostgreSQL allows a name to begin or end in a space, so the file may have one."""
    for table, entries in patch.items():
        known = getattr(settings, table, None) if table in Settings.model_fields else None
        if isinstance(known, dict) and isinstance(entries, dict):
            for name, entry in entries.items():
                if name != name.strip() and name not in known and entry is not None:
                    raise SettingsError.at(
                        format_key((table, name)), "a name must not be blank, nor begin or end with a space"
                    )


def _differences(applied: Applied) -> list[Difference]:
    return [Difference(key=each.key, old=each.old, new=each.new) for each in applied.differences]


def _outcome(applied: Applied, options: PatchOptions, warnings: list[str]) -> ChangeOutcome:
    warnings = [*applied.warnings, *warnings]
    if applied.lagging:
        warnings = [*warnings, f"not yet in force in process {', '.join(map(str, applied.lagging))}"]
    return ChangeOutcome(
        revision=applied.revision,
        differences=_differences(applied),
        dry_run=options.dry_run,
        persisted=options.persist and not options.dry_run,
        lagging=list(applied.lagging),
        warnings=warnings,
    )


def _untrusted_hosts(applied: Applied) -> Iterator[str]:
    for change in (each for each in applied.differences if holds_urls(each.path)):
        for url in (BackendUrl(text) for text in change.new or () if text not in (change.old or ())):
            if not url.backends[0].stored_secrets:
                hosts = ", ".join(backend.name for backend in url.backends)
                yield (
                    f"{hosts} will be given no stored password, only the URL's own, and must ask for one: "
                    "to allow it, list the URL in the file without stored_secrets=off"
                )


def _save(sources: Sources | None, patch: dict[str, Any], new: Settings) -> list[str]:
    from pgherd.config.persist import save_patch  # tomlkit is loaded only if it is needed

    return save_patch(sources or Sources(), patch, new)


def add_routes(router: APIRouter, reconfiguration: Reconfiguration) -> None:
    # Revisions start again with each supervisor, and an ETag of an earlier one must not match.
    epoch = secrets.token_hex(4)

    def etag(revision: int) -> str:
        return f'"{epoch}-{revision}"'

    def expected_revision(if_match: str | None) -> int | None:
        if if_match is None or if_match.strip() == "*":
            return None
        tags = [tag.strip().removeprefix("W/") for tag in if_match.split(",")]
        return reconfiguration.revision if etag(reconfiguration.revision) in tags else -1

    @router.get("/config", responses={200: _ETAG})
    async def config() -> Response:
        """The settings in force, with secrets masked."""
        return JSONResponse(reconfiguration.settings.dump(), headers={"ETag": etag(reconfiguration.revision)})

    @router.patch(
        "/config",
        responses={200: _ETAG, **failures(400, 409, 412, 413, 415, 422, 503)},
        openapi_extra={
            "requestBody": {"required": True, "content": dict.fromkeys(PATCH_MEDIA_TYPES, _PATCH_BODY)}
        },
    )
    async def change_config(
        request: Request,
        response: Response,
        options: Annotated[PatchOptions, Query()],
        if_match: Annotated[str | None, Header()] = None,
    ) -> ChangeOutcome:
        """Apply a JSON merge patch: all of it, or none. Returns once every worker runs it.

        null returns a setting to its default. A masked secret means "unchanged".
        """
        patch = await _read_patch(request)
        _refuse_slips(patch, reconfiguration.settings)
        warnings: list[str] = []

        def save(new: Settings) -> None:
            warnings.extend(_save(reconfiguration.sources, patch, new))

        applied = await reconfiguration.configure(
            patch,
            source="api",
            remote=True,
            dry_run=options.dry_run,
            if_revision=expected_revision(if_match),
            before_commit=save if options.persist else None,
        )
        response.headers["ETag"] = etag(applied.revision)
        return _outcome(applied, options, [*_untrusted_hosts(applied), *warnings])

    @router.get("/config/schema")
    async def config_schema() -> dict[str, Any]:
        """The JSON schema of the settings. `x-live` and `x-remote` say where each can be changed."""
        return Settings.model_json_schema()

    @router.get("/config/unsaved", responses=failures(409))
    async def unsaved() -> list[Difference]:
        """What a reload or a restart would undo. `old` is the value that it would read."""
        try:
            found = await reconfiguration.unsaved()
        except SettingsError:  # its words may quote the file, which a read-only token must not see
            raise PgherdError("the saved settings are not valid: `pgherd check` says why") from None
        return [Difference(key=each.key, old=each.old, new=each.new) for each in found]

    @router.post("/reload", responses=failures(409, 422, 503))
    async def reload(_: Annotated[ReloadOptions, Query()]) -> ChangeOutcome:
        """Read all the settings again, as SIGHUP does. This undoes changes that were not persisted."""
        return _outcome(await reconfiguration.reload(), PatchOptions(dry_run=False, persist=False), [])

    @router.get("/changes")
    async def changes() -> list[PastChange]:
        """The recent changes of settings, newest first."""
        return [
            PastChange(
                time=applied.time,
                age=(datetime.now(UTC) - applied.time).total_seconds(),
                source=applied.source,
                by=applied.by,
                revision=applied.revision,
                differences=_differences(applied),
            )
            for applied in reversed(reconfiguration.history)
        ]

"""What a change that comes over REST may do to backend URLs."""

from __future__ import annotations

from typing import Any

from pgherd.config.backend import Backend
from pgherd.config.backend_url import CHOICES, FILE_PARAMETERS, BackendUrl
from pgherd.config.keys import KeyPath, format_key, nest
from pgherd.config.patch import apply_patch
from pgherd.config.settings import Settings
from pgherd.errors import SettingsError

_LOADS_CODE = "options can name code for the server to load"


def _objection_to_new_host(url: BackendUrl, backend: Backend) -> str | None:
    for name in url.stated.intersection(FILE_PARAMETERS):
        if (name, getattr(backend, name)) != ("sslrootcert", "system"):
            return f"{name} names a file"
    if backend.names_auth("none"):
        return "require_auth=none"
    return _LOADS_CODE if "options" in url.stated else None


def _objection(url: BackendUrl, backend: Backend, present: Backend | None) -> str | None:
    if present is None:
        return _objection_to_new_host(url, backend)
    for name in FILE_PARAMETERS:
        if getattr(backend, name) != getattr(present, name):
            return f"{name} names a file"
    if backend.options != present.options:
        return _LOADS_CODE
    for name in ("sslmode", "sslcertmode", "channel_binding", "ssl_min_protocol_version"):
        if CHOICES[name].index(getattr(backend, name)) < CHOICES[name].index(getattr(present, name)):
            return f"a weaker {name}"
    if backend.require_auth != present.require_auth:
        return "require_auth"
    if backend.host != present.host:
        return "the name that a certificate must have"
    return None


def _confine(url: BackendUrl, present: dict[int, Backend], key: str) -> BackendUrl:
    for backend in url.backends:
        if objection := _objection(url, backend, present.get(backend.id)):
            raise SettingsError.at(key, f"cannot be changed over REST ({objection}): change it in the file")
    is_trusted = all(
        not backend.stored_secrets or (backend.id in present and present[backend.id].stored_secrets)
        for backend in url.backends
    )
    return url if is_trusted else url.with_parameter("stored_secrets", "off")


def confine_new_backends(old: Settings, new: Settings) -> Settings:
    """Refuse URLs that name files or weaken TLS, and mark new hosts so that they get no stored secret."""
    present = {backend.id: backend for backend in old.all_backends()}
    # Several URLs may name a host: one that was overruled must not take over unchecked.
    altered = {backend.id for backend in new.all_backends() if backend != present.get(backend.id)}
    known = {url for url in old.all_urls() if altered.isdisjoint(backend.id for backend in url.backends)}
    lists: dict[KeyPath, tuple[BackendUrl, ...]] = {("backends",): new.backends}
    lists |= {("databases", name, "backends"): database.backends for name, database in new.databases.items()}
    for path, urls in lists.items():
        confined: Any = tuple(
            url if url in known else _confine(url, present, format_key(path)) for url in urls
        )
        if confined != urls:
            new = apply_patch(new, nest(path, confined))
    return new

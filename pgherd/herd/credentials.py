"""The passwords with which a host program logs in to its own pooler."""

import base64
import re
import secrets
from typing import Any

from pgherd.base.scram_keys import derive_keys
from pgherd.config import Backend, Settings

# Made once, so that settings that are built again stay equal, and addresses stay valid.
_INVENTED_PASSWORD = secrets.token_hex(16)
_SALT = secrets.token_bytes(16)

_HASHED_PASSWORD = re.compile(r"md5[0-9a-f]{32}|SCRAM-SHA-256\$.*")


def known_password(settings: Settings, backend: Backend, user: str) -> str | None:
    """A user's password, if the settings hold it and not just its hash."""
    listed = settings.users.get(user)
    secret = listed.password.get_secret_value() if listed and listed.password else None
    if secret and not _HASHED_PASSWORD.fullmatch(secret):
        return secret
    return backend.find_password() if user == backend.user else None


def _unlisted_owner(settings: Settings) -> Backend | None:
    """The backend URL, if its user is to give a password of which the settings say nothing else."""
    backend, auth = settings.cluster_of()[0], settings.auth
    listed = settings.users.get(backend.user)
    is_listed = listed is not None and (listed.password or listed.server_password_file)
    return (
        None if is_listed or auth.method != "scram-sha-256" or auth.hba_file or auth.users_file else backend
    )


def password_for_owner(settings: Settings) -> dict[str, Any]:
    """A patch for a server that asks the URL's user for no password. The pooler would refuse that user."""
    backend = _unlisted_owner(settings)
    return (
        {"users": {backend.user: {"password": _INVENTED_PASSWORD}}}
        if backend and not backend.find_password()
        else {}
    )


def quick_secret_for_owner(settings: Settings) -> dict[str, Any]:
    """A patch that spares each of a test's logins the 4,096 rounds of SCRAM. The secret is never stored."""
    backend = _unlisted_owner(settings)
    password = backend.find_password() if backend else None
    if backend is None or not password:
        return {}
    keys = derive_keys(password, _SALT, 1)
    parts = (base64.b64encode(part).decode() for part in (_SALT, keys.stored_key, keys.server_key))
    return {"users": {backend.user: {"password": "SCRAM-SHA-256$1:{}${}:{}".format(*parts)}}}

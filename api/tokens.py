"""Bearer tokens: reading one from a file, and telling what one allows."""

import hashlib
import hmac
from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal

from pgherd.base.text_files import decode, read_limited
from pgherd.config.api import TOKEN_PATTERN, ApiSettings
from pgherd.errors import SettingsError

MAX_FILE_BYTES = 4096

Access = Literal["read", "write"]


def read_token_file(path: Path) -> str:
    """Raises ValueError, with a message that names the file but none of its content."""
    try:
        content = read_limited(path, MAX_FILE_BYTES)
    except OSError as error:
        raise ValueError(f"cannot read {path}: {error.strerror}") from None
    token = decode(content, "replace").strip()
    if len(content) > MAX_FILE_BYTES or not TOKEN_PATTERN.fullmatch(token):
        raise ValueError(f"{path} must hold one token of printable ASCII, without spaces, and nothing else")
    return token


def _matches(offered: str, token: str | None) -> bool:
    # Digests are compared, so that the time taken does not depend on the token's length either.
    digests = [hashlib.sha256(text.encode()).digest() for text in (offered, token or "")]
    return hmac.compare_digest(*digests) and bool(token)


@dataclass(frozen=True)
class Tokens:
    write: str = field(repr=False)
    read: str | None = field(repr=False)

    def access_of(self, authorization: str) -> Access | None:
        """What an Authorization header allows."""
        scheme, _, offered = authorization.partition(" ")
        if scheme.lower() != "bearer":
            return None
        may_write = _matches(offered.strip(), self.write)
        may_read = _matches(offered.strip(), self.read)
        return "write" if may_write else "read" if may_read else None


@dataclass
class Policy:
    """Who may do what. A reload changes it in place."""

    tokens: Tokens
    host_names: frozenset[str]
    metrics_are_open: bool


def _given_token(settings: ApiSettings, name: str) -> str | None:
    secret, file = getattr(settings, name), getattr(settings, f"{name}_file")
    try:
        return read_token_file(Path(file)) if file else secret.get_secret_value() if secret else None
    except ValueError as error:
        raise SettingsError.at(f"api.{name}_file", str(error)) from None


def load_tokens(settings: ApiSettings, generated: str) -> Tokens:
    """Raises SettingsError."""
    tokens = Tokens(_given_token(settings, "token") or generated, _given_token(settings, "read_token"))
    if tokens.read == tokens.write:
        raise SettingsError.at("api.read_token", "must differ from api.token")
    return tokens

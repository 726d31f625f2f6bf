"""Secrets as PostgreSQL stores them: a SCRAM secret, an md5 hash, or else a plain password."""

from __future__ import annotations

import base64
import binascii
import functools
import hashlib
import hmac
import re
from dataclasses import dataclass
from typing import Any

from pgherd._native import lib
from pgherd.auth.mock_scram import USUAL_SHAPE, Shape
from pgherd.base.scram_keys import derive_keys

DERIVED_SECRETS_KEPT = 65536

_SCRAM = re.compile(r"SCRAM-SHA-256\$([0-9]{1,9}):([^$:]+)\$([^$:]+):([^$:]+)")
_MD5 = re.compile(r"md5([0-9a-f]{32})")


@dataclass(frozen=True, repr=False)
class StoredSecret:
    iterations: int = 0
    salt: bytes = b""
    stored_key: bytes = b""
    server_key: bytes = b""
    md5: bytes = b""
    password: str | None = None  # if the rest was derived from it

    @property
    def shape(self) -> Shape:
        return Shape(self.iterations, len(self.salt))

    def fields(self) -> dict[str, Any]:
        """As a `struct herd_secret`."""
        return {
            "has_scram": bool(self.salt),
            "has_md5": bool(self.md5),
            "derived": self.password is not None,
            "salt": {"iterations": self.iterations, "size": len(self.salt), "bytes": self.salt},
            "stored_key": self.stored_key,
            "server_key": self.server_key,
            "md5": self.md5,
        }


NO_SECRET = StoredSecret()


def check_password(password: str) -> str:
    if len(password.encode(errors="surrogateescape")) >= lib.HERD_PASSWORD_MAX or "\0" in password:
        raise ValueError(f"must have fewer than {lib.HERD_PASSWORD_MAX} bytes, none of them NUL")
    return password


def _parse_scram(text: str) -> StoredSecret:
    malformed = ValueError("begins like a SCRAM secret, but is none: copy all of pg_authid.rolpassword")
    match = _SCRAM.fullmatch(text)
    if match is None:
        raise malformed
    try:
        salt, stored_key, server_key = (base64.b64decode(part, validate=True) for part in match.groups()[1:])
    except (binascii.Error, ValueError):
        raise malformed from None
    if not len(stored_key) == len(server_key) == lib.HERD_DIGEST_SIZE:
        raise malformed
    if not 0 < len(salt) <= lib.HERD_SALT_MAX or not 0 < int(match[1]) <= lib.HERD_ITERATIONS_MAX:
        raise ValueError(
            f"has a salt of over {lib.HERD_SALT_MAX} bytes, or over {lib.HERD_ITERATIONS_MAX} iterations"
        )
    return StoredSecret(int(match[1]), salt, stored_key, server_key)


class SecretReader:
    """Gives a plain password the salt that the workers would invent if its user were unknown."""

    def __init__(self, mock_key: bytes) -> None:
        self.mock_key = mock_key
        self.derive = functools.lru_cache(DERIVED_SECRETS_KEPT)(self._derive)

    def read(self, user: str, text: str | None) -> StoredSecret:
        """Raises ValueError, with a text that does not quote the secret."""
        if text and text.upper().startswith("SCRAM-SHA-256$"):
            return _parse_scram(text)
        if text and (match := _MD5.fullmatch(text)):
            return StoredSecret(md5=match[1].encode())
        if text and _MD5.fullmatch(text.lower()):
            raise ValueError("looks like an md5 hash, which must be in lower case")
        return self.derive(user, text)

    def reshape(self, user: str, secret: StoredSecret, shape: Shape) -> StoredSecret:
        """One that is made from a plain password can take the shape that unknown users are shown."""
        return (
            secret
            if not secret.password or secret.shape == shape
            else self.derive(user, secret.password, shape)
        )

    def _derive(self, user: str, password: str | None, shape: Shape = USUAL_SHAPE) -> StoredSecret:
        if not password:
            return NO_SECRET
        name, raw = (text.encode(errors="surrogateescape") for text in (user, check_password(password)))
        salt = hmac.digest(self.mock_key, name, "sha256")[: shape.salt_size]
        keys = derive_keys(password, salt, shape.iterations)
        return StoredSecret(
            iterations=shape.iterations,
            salt=salt,
            stored_key=keys.stored_key,
            server_key=keys.server_key,
            md5=hashlib.md5(raw + name, usedforsecurity=False).hexdigest().encode(),
            password=password,
        )

"""The keys that SCRAM-SHA-256 derives from a password."""

import hashlib
import hmac
from dataclasses import dataclass

from pgherd.base.saslprep import saslprep


@dataclass(frozen=True, repr=False)
class ScramKeys:
    client_key: bytes
    stored_key: bytes
    server_key: bytes


def derive_keys(password: str, salt: bytes, iterations: int) -> ScramKeys:
    prepared = saslprep(password.encode(errors="surrogateescape"))
    salted = hashlib.pbkdf2_hmac("sha256", prepared, salt, iterations)
    client_key = hmac.digest(salted, b"Client Key", "sha256")
    server_key = hmac.digest(salted, b"Server Key", "sha256")
    return ScramKeys(client_key, hashlib.sha256(client_key).digest(), server_key)

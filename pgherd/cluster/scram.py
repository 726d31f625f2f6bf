"""The client's side of SCRAM-SHA-256.

asyncpg's own has no channel binding, does any amount of work that a server asks for, and takes a login as
done although the server has proved nothing."""

import base64
import hashlib
import hmac
import re
import secrets

from pgherd.base.scram_keys import derive_keys

MECHANISM = b"SCRAM-SHA-256"
BOUND_MECHANISM = b"SCRAM-SHA-256-PLUS"
MAX_ITERATIONS = 1_000_000  # as in the workers

_CHALLENGE = re.compile(rb"r=([^,]+),s=([^,]+),i=([0-9]{1,9})(?:,.*)?")
# RFC 5929: the hash of the certificate's signature, but SHA-256 for MD5 and SHA-1. By the object identifiers
# of RSA and ECDSA signatures, and of the hashes that RSA-PSS names among its parameters.
_RSA, _ECDSA, _HASH = "2a864886f70d0101", "2a8648ce3d04", "6086480165030402"
_CHANNEL_HASHES = {
    "sha224": (_RSA + "0e", _ECDSA + "0301", _HASH + "04"),
    "sha256": (_RSA + "04", _RSA + "05", _RSA + "0b", _ECDSA + "01", _ECDSA + "0302", _HASH + "01"),
    "sha384": (_RSA + "0c", _ECDSA + "0303", _HASH + "02"),
    "sha512": (_RSA + "0d", _ECDSA + "0304", _HASH + "03"),
}


def _split_element(der: bytes) -> tuple[bytes, bytes]:
    """The contents of the first DER element, and what follows it."""
    start = 2 + (der[1] & 0x7F if der[1] & 0x80 else 0)
    end = start + (int.from_bytes(der[2:start]) if der[1] & 0x80 else der[1])
    return der[start:end], der[end:]


def channel_of(certificate: bytes) -> bytes:
    """The tls-server-end-point of a certificate that OpenSSL has parsed; empty if it has none (Ed25519)."""
    _, after_signed_part = _split_element(_split_element(certificate)[0])
    algorithm, _ = _split_element(after_signed_part)
    for name, identifiers in _CHANNEL_HASHES.items():
        if any(bytes.fromhex(identifier) in algorithm for identifier in identifiers):
            return hashlib.new(name, certificate).digest()
    return b""


class Scram:
    """One exchange. Each step raises ValueError, with the reason, if the server must be left."""

    def __init__(self, password: str, channel: bytes, *, must_bind: bool) -> None:
        self.has_begun = False
        self.is_confirmed = False
        self._password = password
        self._channel = channel
        self._must_bind = must_bind
        self._nonce = base64.b64encode(secrets.token_bytes(18))
        self._binding = b""
        self._signature = b""

    def first_message(self, offer: bytes) -> bytes:
        mechanisms = offer.split(b"\0")
        binds = bool(self._channel) and BOUND_MECHANISM in mechanisms
        if self._must_bind and not binds:
            raise ValueError("channel binding is required, but the server offers none")
        if not binds and MECHANISM not in mechanisms:
            raise ValueError("none of the server's SASL authentication mechanisms is supported")
        header = b"p=tls-server-end-point,," if binds else b"y,," if self._channel else b"n,,"
        self._binding = header + (self._channel if binds else b"")
        self.has_begun = True
        first = header + b"n=,r=" + self._nonce
        return (BOUND_MECHANISM if binds else MECHANISM) + b"\0" + len(first).to_bytes(4) + first

    def final_message(self, challenge: bytes) -> bytes:
        match = _CHALLENGE.fullmatch(challenge) if self.has_begun and not self._signature else None
        if not match or not match[1].startswith(self._nonce) or not 0 < int(match[3]) <= MAX_ITERATIONS:
            raise ValueError("the server's SCRAM challenge is malformed, or asks for too much work")
        keys = derive_keys(self._password, base64.b64decode(match[2]), int(match[3]))
        final = b"c=" + base64.b64encode(self._binding) + b",r=" + match[1]
        transcript = b",".join((b"n=,r=" + self._nonce, challenge, final))
        mask = hmac.digest(keys.stored_key, transcript, "sha256")
        proof = bytes(a ^ b for a, b in zip(keys.client_key, mask, strict=True))
        self._signature = b"v=" + base64.b64encode(hmac.digest(keys.server_key, transcript, "sha256"))
        return final + b",p=" + base64.b64encode(proof)

    def confirm(self, signature: bytes) -> None:
        if not self._signature or not hmac.compare_digest(signature.partition(b",")[0], self._signature):
            raise ValueError("the server's SCRAM signature is incorrect")
        self.is_confirmed = True

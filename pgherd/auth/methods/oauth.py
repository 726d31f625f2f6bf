"""Log a client in by a bearer token (SASL OAUTHBEARER, RFC 7628), which must be a signed JWT."""

from __future__ import annotations

import json
import re
from typing import Any

import jwt

from pgherd.auth.methods.issuer import Issuer
from pgherd.auth.outcome import Accepted, Continued, Outcome, Refused
from pgherd.auth.rules.matching import LoginRequest
from pgherd.auth.rules.options import OAuthOptions
from pgherd.component import RunTask
from pgherd.config.auth import AuthSettings

CLOCK_SKEW_SECONDS = 30

# None with a shared secret: the keys are public.
_ALGORITHMS = [f"{kind}{bits}" for kind in ("RS", "PS", "ES") for bits in (256, 384, 512)] + ["EdDSA"]
# These ask the issuer for something, and grant nothing, so many leave them out of a token.
_OPENID_SCOPES = {"openid", "profile", "email", "address", "phone", "offline_access"}
_FIRST_MESSAGE = re.compile(rb"OAUTHBEARER\0(.{4})([ny],,\x01((?:[A-Za-z]+=[^\x01]*\x01)*)\x01)", re.DOTALL)


def _authorization(message: bytes) -> bytes | None:
    """None if the message is malformed."""
    match = _FIRST_MESSAGE.fullmatch(message)
    if match is None or int.from_bytes(match[1]) != len(match[2]):
        return None
    values = [pair.removeprefix(b"auth=") for pair in match[3].split(b"\x01") if pair.startswith(b"auth=")]
    return values[0] if len(values) == 1 else None


def _granted_scopes(claims: dict[str, Any]) -> list[object]:
    granted = claims.get("scope", claims.get("scp"))
    return granted if isinstance(granted, list) else [*granted.split()] if isinstance(granted, str) else []


class OAuthMethod:
    def __init__(self, options: OAuthOptions, settings: AuthSettings, run_task: RunTask) -> None:
        self._options = options
        self._issuer = Issuer(options.issuer, settings, run_task)

    async def check(self, _: LoginRequest, message: bytes) -> Outcome:
        authorization = _authorization(message)
        if authorization is None:
            return Refused("its OAUTHBEARER message is malformed")
        scheme, _space, token = authorization.partition(b" ")
        if scheme.lower() != b"bearer":
            return self._direct_to_issuer("it has no token yet, and was told where to get one")
        try:
            claims = await self._verify(token.lstrip())
        except jwt.PyJWTError as error:
            return self._direct_to_issuer(f"its token is not valid: {error}")
        granted = _granted_scopes(claims)
        for scope in self._options.scope.split():
            if scope not in granted and scope not in _OPENID_SCOPES:
                return self._direct_to_issuer(f"its token lacks the scope {scope}")
        identity = claims.get(self._options.claim)
        if not identity or not isinstance(identity, str) or not identity.isprintable():
            return self._direct_to_issuer(f"its token has no name in the claim {self._options.claim}")
        # Many issuers let their users type in any address.
        if claims.get(f"{self._options.claim}_verified", True) not in (True, "true"):
            return self._direct_to_issuer(f"its token says that the {self._options.claim} is not verified")
        return Accepted(identity)

    async def _verify(self, token: bytes) -> dict[str, Any]:
        """Raises PyJWTError."""
        try:
            key_id = jwt.get_unverified_header(token).get("kid")
        except RecursionError:
            raise jwt.DecodeError("its header is nested too deeply") from None
        published = await self._issuer.find_keys(key_id)
        for key in published.keys_named(key_id):
            try:
                return jwt.decode(
                    token,
                    key.key,
                    _ALGORITHMS,
                    audience=self._options.audience,
                    issuer=published.issuer,
                    leeway=CLOCK_SKEW_SECONDS,
                    options={"require": ["exp"]},
                )
            except (jwt.InvalidSignatureError, jwt.InvalidKeyError, TypeError, ValueError):
                continue  # the last three: a key of another kind
        raise jwt.InvalidSignatureError("no key of the issuer has signed it")

    def _direct_to_issuer(self, cause: str) -> Continued:
        """The mechanism has the client acknowledge a failure before it is refused."""

        async def refuse(_: bytes) -> Outcome:
            return Refused(cause)

        status = {
            "status": "invalid_token",
            "openid-configuration": self._issuer.discovery_url,
            "scope": self._options.scope,
        }
        return Continued(json.dumps(status).encode(), refuse)

"""The signing keys of an OAuth issuer, found through its discovery document."""

from __future__ import annotations

import json
import math
import ssl
import time
from typing import Any, NamedTuple

import httpx
import jwt

from pgherd.auth.outcome import UnavailableError
from pgherd.auth.rules.options import is_private
from pgherd.auth.slow_calls import SlowCalls, on_thread
from pgherd.component import RunTask
from pgherd.config.auth import AuthSettings

KEEP_SECONDS = 300.0
REREAD_SECONDS = 5.0  # for a key that is not known, since any client can name one
RETRY_SECONDS = 1.0
MAX_DOCUMENT_BYTES = 2**20


class Published(NamedTuple):
    issuer: str  # as its tokens name it
    keys: list[jwt.PyJWK]
    read_at: float

    def keys_named(self, key_id: object) -> list[jwt.PyJWK]:
        return [key for key in self.keys if key_id in (None, key.key_id)]


class Issuer:
    def __init__(self, url: str, settings: AuthSettings, run_task: RunTask) -> None:
        self._url = url
        is_whole = "/.well-known/" in url
        self.discovery_url = url if is_whole else f"{url.rstrip('/')}/.well-known/openid-configuration"
        self._ca_file = settings.ca_file
        self._calls = SlowCalls[Published | str](f"the issuer {url}", settings.timeout, run_task)
        self._published = Published("", [], -math.inf)

    async def find_keys(self, key_id: object) -> Published:
        """Raises UnavailableError."""
        age = time.monotonic() - self._published.read_at
        if age > (KEEP_SECONDS if self._published.keys_named(key_id) else REREAD_SECONDS):
            answer = await self._calls.ask(None, lambda: on_thread(self._read), lambda _: RETRY_SECONDS)
            if isinstance(answer, str):
                raise UnavailableError(f"the keys of {self._url} cannot be read: {answer}")
            self._published = answer
        return self._published

    def _read(self) -> Published | str:
        """Or else what went wrong."""
        try:
            roots = ssl.create_default_context(cafile=self._ca_file)
            with httpx.Client(verify=roots, timeout=self._calls.timeout) as client:
                document = self._get(client, self.discovery_url)
                issuer, keys_url = str(document.get("issuer")), str(document.get("jwks_uri"))
                if self._url != self.discovery_url and issuer.rstrip("/") != self._url.rstrip("/"):
                    return f"it calls itself {issuer}"
                if not is_private(keys_url):
                    return "its jwks_uri is not an https URL"
                keys = jwt.PyJWKSet.from_dict(self._get(client, keys_url)).keys
        except (OSError, ValueError, httpx.HTTPError, httpx.InvalidURL, jwt.PyJWTError) as error:
            return str(error) or type(error).__name__
        return Published(issuer, [key for key in keys if key.public_key_use != "enc"], time.monotonic())

    def _get(self, client: httpx.Client, url: str) -> dict[str, Any]:
        content, deadline = bytearray(), time.monotonic() + self._calls.timeout
        with client.stream("GET", url, headers={"Accept-Encoding": "identity"}) as response:
            if not response.is_success:
                raise ValueError(f"{url} gives status {response.status_code}")
            for chunk in response.iter_raw():
                content += chunk
                if len(content) > MAX_DOCUMENT_BYTES or time.monotonic() > deadline:
                    raise ValueError(f"{url} is too slow, or larger than {MAX_DOCUMENT_BYTES} bytes")
        document = json.loads(content)
        if not isinstance(document, dict):
            raise ValueError(f"{url} is not a JSON object")
        return document

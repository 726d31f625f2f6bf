"""A client for the REST API, as the commands use it."""

import contextlib
import dataclasses
import getpass
import json
import os
import ssl
from pathlib import Path
from typing import Any, Self
from urllib.parse import quote

import httpx

from pgherd.api.discovery import Endpoint, find_endpoints
from pgherd.api.tokens import read_token_file
from pgherd.errors import PgherdError

READ_TIMEOUT_SECONDS = 10
ACTION_TIMEOUT_SECONDS = 3600


class ApiError(PgherdError):
    """The pooler was not found, did not answer, or refused. `status` is None unless it answered."""

    def __init__(self, message: str, status: int | None = None) -> None:
        super().__init__(message)
        self.status = status


def _locate(address: str | None, token: str | None) -> Endpoint:
    running = find_endpoints()
    if address is None:
        if len(running) > 1:
            choices = "".join(f"\n  --api {each.url}  (pid {each.pid})" for each in running)
            raise ApiError(f"several poolers are running; choose one:{choices}")
        if not running and token is None:
            raise ApiError("found no pgherd that this user runs; for another, give --api and --token-file")
        address = running[0].url if running else "6480"

    if address.isdecimal():
        ours = [each.url for each in running if each.url.endswith(f":{address}")]
        address = ours[0] if ours else f"127.0.0.1:{address}"
    url = (address if "://" in address else f"http://{address}").rstrip("/")
    for each in running:
        if each.url == url.replace("://localhost:", "://127.0.0.1:"):
            return dataclasses.replace(each, token=token or each.token)
    if token is None:
        raise ApiError(f"no token is known for {url}: give --token-file, or set PGHERD_API_TOKEN")
    return Endpoint(url, token)


def _verification(endpoint: Endpoint) -> ssl.SSLContext | bool:
    if not endpoint.url.lower().startswith("https:"):
        return False  # spares loading the system's certificates
    if not endpoint.cert_file:
        return ssl.create_default_context()
    context = ssl.create_default_context(
        cadata=endpoint.certificate, cafile=None if endpoint.certificate else endpoint.cert_file
    )
    with contextlib.suppress(OSError):  # a reload or an upgrade may bring it in while the command runs
        context.load_verify_locations(endpoint.cert_file)
    context.check_hostname = False
    context.verify_flags |= ssl.VERIFY_X509_PARTIAL_CHAIN
    return context


def _own_name() -> str:
    """For the pooler's record of who made a change."""
    try:
        user = os.environ.get("SUDO_USER") or getpass.getuser()
    except (KeyError, OSError):
        user = str(os.getuid())
    return quote(user, errors="replace")


class ApiClient:
    """Paths start with `/v1`; keyword arguments are the query, less those that are None."""

    def __init__(self, endpoint: Endpoint) -> None:
        self.endpoint = endpoint
        try:
            self._http = httpx.Client(
                base_url=endpoint.url,
                headers={
                    "Authorization": f"Bearer {endpoint.token}",
                    "Content-Type": "application/json",
                    "From": _own_name(),
                },
                verify=_verification(endpoint),
                trust_env=False,  # a proxy must not see the token
            )
        except (OSError, ValueError, httpx.InvalidURL) as error:
            raise ApiError(f"cannot use {endpoint.url}: {error}") from None

    @classmethod
    def discover(cls, address: str | None = None, token_file: Path | None = None) -> Self:
        """Use what is given (a URL or a port), then the environment, then this user's running pooler."""
        try:
            token = read_token_file(token_file) if token_file else os.environ.get("PGHERD_API_TOKEN", "")
        except ValueError as error:
            raise ApiError(str(error)) from None
        return cls(_locate(address or os.environ.get("PGHERD_API_URL") or None, token.strip() or None))

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self._http.close()

    def get(self, path: str, **query: Any) -> Any:
        return self._send("GET", path, query).json()

    def get_all(self, path: str, **query: Any) -> list[Any]:
        """Every page of a list."""
        items: list[Any] = []
        while True:
            response = self._send("GET", path, query | {"offset": len(items), "limit": 5000})
            items += response.json()
            if "next" not in response.links:
                return items

    def post(self, path: str, **query: Any) -> Any:
        return self._send("POST", path, query).json()

    def delete(self, path: str) -> Any:
        return self._send("DELETE", path, {}).json()

    def patch(self, path: str, body: Any, **query: Any) -> Any:
        return self._send("PATCH", path, query, body).json()

    def _send(self, method: str, path: str, query: dict[str, Any], body: Any = None) -> httpx.Response:
        parameters = {name: value for name, value in query.items() if value is not None}
        seconds = READ_TIMEOUT_SECONDS if method == "GET" else ACTION_TIMEOUT_SECONDS
        timeout = httpx.Timeout(READ_TIMEOUT_SECONDS, read=seconds)
        # What is no setting's value, such as a date, is sent all the same, for the pooler to name its key.
        content = None if body is None else json.dumps(body, default=str)
        try:
            response = self._http.request(method, path, params=parameters, content=content, timeout=timeout)
        except UnicodeError:
            raise ApiError("an argument is not valid UTF-8, or the API's host name is malformed") from None
        except httpx.LocalProtocolError:
            raise ApiError("the token must be printable ASCII on one line") from None
        except httpx.HTTPError as error:
            raise ApiError(f"no answer from {self.endpoint.url}: {error or type(error).__name__}") from None
        if not response.headers.get("Content-Type", "").startswith("application/json"):
            raise ApiError(f"{self.endpoint.url} is not pgherd's API (HTTP {response.status_code})")
        if not response.is_success:
            raise ApiError(str(response.json().get("detail", response.reason_phrase)), response.status_code)
        return response

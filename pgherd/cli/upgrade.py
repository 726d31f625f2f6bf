"""`pgherd upgrade`."""

import time
from typing import Any

import click
import httpx

from pgherd.api.client import ApiClient, ApiError
from pgherd.cli.remote import api_arguments, json_option, print_json
from pgherd.errors import PgherdError

TAKEOVER_TIMEOUT = 120.0
POLL_SECONDS = 0.05


@click.command("upgrade")
@api_arguments
@json_option
def command(api: ApiClient, as_json: bool) -> None:
    """Replace the running pooler with the installed release, without losing a client.

    The installed release is first tried on the present settings. If that fails, nothing changes.
    """
    before = api.post("/v1/upgrade")
    after = _wait_for_outcome(api, before["upgrades"])
    if as_json:
        print_json(after)
        return
    click.echo(f"Upgraded from {before['version']} to {after['version']}.")
    if after["draining_workers"]:
        click.echo(f"Old workers that still have clients to finish or pass on: {after['draining_workers']}.")


def _wait_for_outcome(api: ApiClient, upgrades_before: int) -> Any:
    deadline = time.monotonic() + TAKEOVER_TIMEOUT
    while time.monotonic() < deadline:
        time.sleep(POLL_SECONDS)
        try:
            status = api.get("/v1/upgrade")
        except ApiError as error:
            if isinstance(error.__context__, httpx.ConnectError):
                # The API's listening socket outlasts the exec, so this means that the process is gone.
                raise PgherdError("the pooler has stopped during the upgrade: see its log") from None
            if error.status not in (None, 503):
                raise
            continue  # the exec closes the API's connections
        if status["in_progress"]:
            continue
        if status["upgrades"] > upgrades_before:
            return status
        raise PgherdError(status["error"] or "the pooler was restarted, rather than upgraded: see its log")
    raise PgherdError(f"the new release has not answered within {TAKEOVER_TIMEOUT:g} s: see the pooler's log")

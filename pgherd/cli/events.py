"""`pgherd events`."""

import contextlib
import time
from typing import Any

import click

from pgherd.api.client import ApiClient
from pgherd.cli.display import render_event, terminal
from pgherd.cli.remote import api_arguments, json_option, print_json
from pgherd.model import Event

FOLLOW_SECONDS = 1.0


def _show(events: list[Event], as_json: bool) -> None:
    for event in events:
        if as_json:
            click.echo(event.model_dump_json())
        else:
            terminal().print(render_event(event), soft_wrap=True)


def _follow(api: ApiClient, filters: dict[str, Any], limit: int, as_json: bool) -> None:
    """A burst is shown again whenever its count has grown."""
    fresh = [*map(Event.model_validate, api.get_all("/v1/events", **filters))]
    _show(fresh[:limit][::-1], as_json)
    while True:
        seen = {(event.id, event.time, event.count) for event in fresh}
        time.sleep(FOLLOW_SECONDS)
        fresh = [*map(Event.model_validate, api.get_all("/v1/events", **filters))]
        _show([each for each in fresh[::-1] if (each.id, each.time, each.count) not in seen], as_json)


@click.command("events")
@click.option("--since", help='A duration such as "10min", or a time such as "2026-03-02T09:14Z".')
@click.option("--kind", help="Only events of this kind, such as wait_timeout.")
@click.option("--search", help="Only events that have these words.")
@click.option("-n", "--limit", type=click.IntRange(1, 5000), default=50, help="Show the latest so many.")
@click.option("-f", "--follow", is_flag=True, help="Go on until Ctrl-C. With --json, print a line for each.")
@api_arguments
@json_option
def command(api: ApiClient, limit: int, follow: bool, as_json: bool, **filters: Any) -> None:
    """Show what has happened: timeouts, failures and changes, the latest last."""
    if follow:
        with contextlib.suppress(KeyboardInterrupt):
            _follow(api, filters, limit, as_json)
        return
    events = api.get("/v1/events", limit=limit, **filters)[::-1]
    if as_json:
        print_json(events)
    else:
        _show([*map(Event.model_validate, events)], as_json)

"""`pgherd run`."""

from __future__ import annotations

import logging

import click
import uvloop

from pgherd.cli.files import check_named_files
from pgherd.cli.sources import settings_arguments
from pgherd.config import Sources
from pgherd.config.backend_url import overruled_parameters
from pgherd.observe.logs import configure_logging
from pgherd.processes.descriptors import raise_descriptor_limit
from pgherd.supervisor.preflight import prove_release
from pgherd.supervisor.service import serve
from pgherd.upgrade.preflight import is_preflight
from pgherd.upgrade.state import inherited_settings, take_state

log = logging.getLogger("pgherd")


@click.command("run")
@settings_arguments
@click.option("--user", metavar="NAME", help="Give up root for this user, once the ports are bound.")
@click.option("--watch", is_flag=True, help="Reload when the settings file, or one that it names, changes.")
def command(sources: Sources, user: str | None, watch: bool) -> None:
    """Run the pooler in the foreground. SIGTERM fails /readyz and drains, SIGINT stops, SIGHUP reloads."""
    inherited = take_state()
    settings = inherited_settings(inherited) if inherited else sources.load()
    if inherited is not None and is_preflight(inherited):
        check_named_files(settings)  # the check's own supervisor serves no API
        uvloop.run(prove_release(settings))
        return
    configure_logging(settings.log)
    if sources.has_secret_in_flags():
        log.warning(
            "a secret on the command line shows in the process list: use the settings file, "
            "the environment (PGPASSWORD) or a password file"
        )
    for sentence in overruled_parameters(settings.all_urls()).values():
        log.warning("%s", sentence)
    raise_descriptor_limit()
    uvloop.run(serve(settings, sources, user=user, watch=watch, inherited=inherited))

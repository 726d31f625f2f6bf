"""One run of `pgherd exec`, from the template to the end of the command."""

from __future__ import annotations

import contextlib
from collections.abc import Sequence
from typing import TYPE_CHECKING

from pgherd.config import parse_assignment
from pgherd.errors import SettingsError
from pgherd.observe.logs import configure_logging
from pgherd.testing.command.provider import Provider
from pgherd.testing.command.service import Service
from pgherd.testing.environment import environment_for, with_programs_of
from pgherd.testing.stage import Patch, Stage, settings_for

if TYPE_CHECKING:
    from pgherd.testing.command.migrations import Migrations
    from pgherd.testing.command.runner import Runner
    from pgherd.testing.template import Template

_NOT_TO_BE_SET = {
    "api": "pgherd exec serves its API on a free port of its own choosing",
    "backends": "give the server as --backend URL",
}


def patches_from(assignments: Sequence[str]) -> list[Patch]:
    patches: list[Patch] = [{"log": {"level": "warning"}}, *map(parse_assignment, assignments)]
    for key, reason in _NOT_TO_BE_SET.items():
        if any(key in patch for patch in patches):
            raise SettingsError.at(key, f"cannot be set: {reason}", "--set")
    return patches


def run_command(
    command: Sequence[str], template: Template, migrations: Migrations, patches: list[Patch], runner: Runner
) -> int:
    settings = settings_for(template, patches, quick_logins=False)  # a bad one is told before the slow part
    configure_logging(settings.log)
    if not template.is_from_cache:
        migrations.run(template, runner)
    template.seal()

    with contextlib.ExitStack() as undo:
        with runner.interruptible():
            stage = Stage(template, settings)
            undo.callback(stage.pooler.stop)
            provider = Provider(template, stage)
            database = provider.create()
        service = undo.enter_context(contextlib.closing(Service(provider)))
        environment = with_programs_of(template.throwaway, environment_for(provider.address(database)))
        if not settings.tls.cert_file:
            environment["PGSSLMODE"] = "disable"  # Go's lib/pq would insist on TLS
        environment["PGHERD_DIRECT_URL"] = provider.address(database, direct=True).url()
        environment |= {"PGHERD_API_URL": service.url, "PGHERD_API_TOKEN": service.token}
        return runner.run(command, environment)

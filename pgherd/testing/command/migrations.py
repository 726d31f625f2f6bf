"""What the options of `pgherd exec` say is to be put into the template."""

from __future__ import annotations

import os
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from pgherd.errors import PgherdError
from pgherd.testing.cache_key import CacheKey
from pgherd.testing.environment import environment_for, with_programs_of
from pgherd.testing.sql_files import psql_command, sql_files, stands_alone

if TYPE_CHECKING:
    from pgherd.testing.command.runner import Runner
    from pgherd.testing.template import Template


class Migrations:
    def __init__(self, sql: Sequence[str], commands: Sequence[str], key_patterns: Sequence[str]) -> None:
        self._files = sql_files(sql)
        self._commands = commands
        self._key_patterns = key_patterns

    def cache_key(self, *, is_throwaway: bool) -> CacheKey | None:
        """None if the result may depend on files that are not named. Nothing stays on a server unasked."""
        if not self._key_patterns and (
            self._commands or not is_throwaway or not all(map(stands_alone, self._files))
        ):
            return None
        files = [os.path.relpath(file) for file in self._files]
        return CacheKey(Path.cwd(), (*self._key_patterns, *files), (*files, "", *self._commands))

    def run(self, template: Template, runner: Runner) -> None:
        environment = with_programs_of(
            template.throwaway, environment_for(template.address_of(template.database))
        )
        environment["PGHERD_DIRECT_URL"] = template.dsn()
        if template.databases.has_role:
            environment["PGHERD_ROLE"] = template.role
        steps = [("--sql", psql_command(template.find_psql(), self._files))] if self._files else []
        steps += [("--setup", ["/bin/sh", "-c", command]) for command in self._commands]
        for option, command in steps:
            status = runner.run(command, environment, is_aside=True)
            runner.stop_if_signalled()  # it may have stopped half way, and still have called that a success
            if status != 0:
                raise PgherdError(f"{option} failed with status {status}, so the command was not run")

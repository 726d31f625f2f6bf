"""What a whole pytest run shares: the template, its clones and one pooler."""

from __future__ import annotations

import contextlib
from collections.abc import Iterable, Iterator
from typing import TYPE_CHECKING

from pgherd.config import Settings, parse_assignment
from pgherd.testing.audit import Auditor
from pgherd.testing.herds import DatabaseHerd
from pgherd.testing.last_queries import LastQueries
from pgherd.testing.run_state import RunState
from pgherd.testing.stage import Patch, Stage, settings_for

if TYPE_CHECKING:
    from pgherd.testing.options import Options
    from pgherd.testing.template import Template


class Rig:
    def __init__(self, template: Template, options: Options) -> None:
        self.template = template
        self.options = options
        self.state = RunState(template)
        self.lasting: list[str] = []  # the databases of the module's and the session's fixtures
        self._assigned = [parse_assignment(assignment) for assignment in options.assignments]
        template.seal()
        self.stage = Stage(template, self.settings_with(()))
        self.auditor = Auditor()
        self.last_queries = LastQueries(self.stage.pooler, options.last_queries)

    def settings_with(self, patches: Iterable[Patch]) -> Settings:
        """The plugin's defaults, then the ini file and the flags, then the wider fixtures, then `patches`."""
        modes = [{"pool": {"mode": mode}} for mode in self.options.modes[:1]]
        lasting = [patch for _, patch in self.state.lasting_patches]
        return settings_for(self.template, (*self._assigned, *modes, *lasting, *patches), quick_logins=True)

    @contextlib.contextmanager
    def lasting_herd(self) -> Iterator[DatabaseHerd]:
        database = self.template.databases.take()
        self.lasting.append(database)
        try:
            yield DatabaseHerd(self.state, self.stage.pooler, self.stage.faults, database)
        finally:
            self.lasting.remove(database)
            self.release(self.stage, database)
            self.stage.end_disruptions()
            others = [(owner, patch) for owner, patch in self.state.lasting_patches if owner != database]
            if len(others) < len(self.state.lasting_patches):
                self.state.lasting_patches = others
                self.stage.apply(self.settings_with(()))

    def release(self, stage: Stage, database: str) -> None:
        """Close all that leads to a database, and have it dropped."""
        self.state.released.add(database)
        try:
            stage.disconnect(database)
        finally:
            stage.release(database)

    def close(self) -> None:
        self.stage.pooler.stop()

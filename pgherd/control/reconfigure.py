"""Change the settings of a running pooler: all of a change, or none of it."""

from __future__ import annotations

import asyncio
import logging
from collections import deque
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from datetime import UTC, datetime
from typing import TYPE_CHECKING

from pgherd.component import Action, Change
from pgherd.config import Difference, Settings, differences
from pgherd.config.patch import refusals
from pgherd.errors import SettingsError

if TYPE_CHECKING:
    from pgherd.supervisor.wiring import Supervisor

log = logging.getLogger(__name__)

CHANGES_KEPT = 200
MAX_ITEMS_LOGGED = 20


@dataclass(frozen=True)
class Applied:
    """What a change did, or in a dry run would do."""

    time: datetime
    source: str  # who asked: "api", "reload", "python"
    revision: int  # of the settings afterwards
    differences: tuple[Difference, ...]
    lagging: tuple[int, ...] = ()  # the process ids of those that do not run it yet
    warnings: tuple[str, ...] = ()


def run_actions(actions: Iterable[Action]) -> None:
    for action in actions:
        try:
            action()
        except Exception:
            log.exception("a step of a change of settings failed")


class Reconfiguration:
    def __init__(self, supervisor: Supervisor) -> None:
        self._supervisor = supervisor
        self.lock = asyncio.Lock()  # held from reading the present settings until the new ones are in force
        self.revision = 1  # rises whenever a setting changes
        self.history: deque[Applied] = deque(maxlen=CHANGES_KEPT)

    async def prepare(
        self, old: Settings | None, new: Settings, *, is_reload: bool = True, is_remote: bool = False
    ) -> Change:
        change = Change(is_reload=is_reload, is_remote=is_remote)
        try:
            for component in self._supervisor.components:
                await component.prepare(old, new, change)
        except BaseException:
            run_actions(reversed(change.rollbacks))
            raise
        return change

    async def apply(
        self,
        new: Settings,
        source: str,
        *,
        is_reload: bool = False,
        remote: bool = False,
        dry_run: bool = False,
        before_commit: Callable[[Settings], object] | None = None,
    ) -> Applied:
        """The caller holds the lock."""
        supervisor = self._supervisor
        changed = tuple(differences(supervisor.settings, new))
        if problems := list(refusals(changed, remote=remote)):
            raise SettingsError(problems)
        change = await self.prepare(supervisor.settings, new, is_reload=is_reload, is_remote=remote)
        warnings = tuple(change.warnings)
        try:
            supervisor.require_running()  # a drain may have begun meanwhile
            if before_commit is not None and not dry_run:
                before_commit(new)
        except BaseException:
            run_actions(reversed(change.rollbacks))
            raise
        if dry_run:
            run_actions(reversed(change.rollbacks))
            return Applied(datetime.now(UTC), source, self.revision, changed, warnings=warnings)

        supervisor.settings = new
        run_actions(change.commits)
        self.revision += bool(changed)
        applied = Applied(datetime.now(UTC), source, self.revision, changed)
        if changed:
            self.history.append(applied)
        shown = _listing([f"{item.key} = {item.new!r}" for item in changed])
        log.info("settings from %s: %s", source, shown or "nothing differs")
        for warning in warnings:
            log.warning("%s", warning)
        outcome = supervisor.publisher.request(force=True)
        outcome.add_done_callback(lambda _: run_actions(change.follow_ups))
        # Shielded: even if the caller gives up, the follow-ups must wait for the workers.
        lagging = await asyncio.shield(outcome)
        if lagging:
            log.warning("the new settings are not yet in force in %s", _listing(list(map(str, lagging))))
        return Applied(
            applied.time, source, applied.revision, changed, tuple(child.pid for child in lagging), warnings
        )


def _listing(items: list[str]) -> str:
    unshown = len(items) - MAX_ITEMS_LOGGED
    return ", ".join(items[:MAX_ITEMS_LOGGED]) + (f", and {unshown} more" if unshown > 0 else "")

"""Change the settings of a running pooler: all of a change, or none of it."""

from __future__ import annotations

import asyncio
import logging
from collections import deque
from collections.abc import Callable, Iterable, Mapping
from dataclasses import astuple, dataclass, field
from datetime import UTC, datetime
from typing import Any

from pgherd.component import Action, Change, Components, Phase
from pgherd.config import Difference, Settings, Sources, apply_patch, differences
from pgherd.config.patch import refusals
from pgherd.config.remote_backends import confine_new_backends
from pgherd.errors import PgherdError, SettingsConflictError, SettingsError
from pgherd.journal import Journal, current_actor
from pgherd.processes.publisher import Publisher

log = logging.getLogger("pgherd.supervisor.reconfigure")  # as the manual shows it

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
    by: str = field(default_factory=current_actor)


def run_actions(actions: Iterable[Action]) -> None:
    for action in actions:
        try:
            action()
        except Exception:
            log.exception("a step of a change of settings failed")


class Reconfiguration:
    def __init__(
        self,
        settings: Settings,
        sources: Sources | None,
        phase: Phase,
        components: Components,
        publisher: Publisher,
        journal: Journal,
    ) -> None:
        self.settings = settings  # those in force
        self.sources = sources  # what a reload reads
        self._phase = phase
        self._components = components
        self._publisher = publisher
        self._journal = journal
        self.lock = asyncio.Lock()  # held from reading the present settings until the new ones are in force
        self.revision = 1  # rises whenever a setting changes
        self.history: deque[Applied] = deque(maxlen=CHANGES_KEPT)

    async def configure(
        self,
        patch: Mapping[str, Any] | Settings,
        *,
        source: str = "python",
        remote: bool = False,
        dry_run: bool = False,
        if_revision: int | None = None,
        before_commit: Callable[[Settings], object] | None = None,
    ) -> Applied:
        """Apply a merge patch, or whole settings. Returns when every process runs them, or has had its time.

        `remote` refuses what may not change over REST. `before_commit` is the last step that may fail.
        After any exception nothing has changed.
        """
        async with self.lock:
            self._phase.require_running()
            if if_revision not in (None, self.revision):
                raise SettingsConflictError("the settings have changed since they were read")
            new = patch if isinstance(patch, Settings) else apply_patch(self.settings, patch)
            if remote:
                new = confine_new_backends(self.settings, new)
            return await self._apply(new, source, remote=remote, dry_run=dry_run, before_commit=before_commit)

    async def reload(self) -> Applied:
        """Read the settings again as at the start, and the files that they name. This undoes `configure`."""
        async with self.lock:
            self._phase.require_running()
            try:
                new = await asyncio.to_thread(self.sources.load) if self.sources else self.settings
                return await self._apply(new, "reload", is_reload=True)
            except PgherdError as error:
                reasons = error.problems if isinstance(error, SettingsError) else [error]
                log.error("the settings stay as they were: %s", "; ".join(map(str, reasons)))
                message = f"a reload failed: {_listing(list(map(str, reasons)))}"
                self._journal.record_action("reload_failed", message, "warning")
                raise

    async def unsaved(self) -> list[Difference]:
        """From what a reload would read, to the settings in force. Raises SettingsError."""
        async with self.lock:
            if self.sources is None:
                return []
            return differences(await asyncio.to_thread(self.sources.load), self.settings)

    async def prepare(
        self, old: Settings | None, new: Settings, *, is_reload: bool = True, is_remote: bool = False
    ) -> Change:
        change = Change(is_reload=is_reload, is_remote=is_remote)
        try:
            for component in self._components:
                await component.prepare(old, new, change)
        except BaseException:
            run_actions(reversed(change.rollbacks))
            raise
        return change

    async def _apply(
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
        changed = tuple(differences(self.settings, new))
        if problems := list(refusals(changed, remote=remote)):
            raise SettingsError(problems)
        change = await self.prepare(self.settings, new, is_reload=is_reload, is_remote=remote)
        warnings = tuple(change.warnings)
        try:
            self._phase.require_running()  # a drain may have begun meanwhile
            if before_commit is not None and not dry_run:
                before_commit(new)
        except BaseException:
            run_actions(reversed(change.rollbacks))
            raise
        if dry_run:
            run_actions(reversed(change.rollbacks))
            return Applied(datetime.now(UTC), source, self.revision, changed, warnings=warnings)

        self.settings = new
        run_actions(change.commits)
        self.revision += bool(changed)
        applied = Applied(datetime.now(UTC), source, self.revision, changed)
        self._record(applied)
        for warning in warnings:
            log.warning("%s", warning)
        outcome = self._publisher.request(force=True)
        outcome.add_done_callback(lambda _: run_actions(change.follow_ups))
        # Shielded: even if the caller gives up, the follow-ups must wait for the workers.
        lagging = await asyncio.shield(outcome)
        if lagging:
            log.warning("the new settings are not yet in force in %s", _listing(list(map(str, lagging))))
        return Applied(
            applied.time, source, applied.revision, changed, tuple(child.pid for child in lagging), warnings
        )

    def _record(self, applied: Applied) -> None:
        changed = applied.differences
        lines = [f"{item.key} = {item.new!r} (was {item.old!r})" for item in changed] or ["nothing differs"]
        for start in range(0, len(lines), MAX_ITEMS_LOGGED):
            shown = ", ".join(lines[start : start + MAX_ITEMS_LOGGED])
            log.info("settings from %s: %s, for %s", applied.source, shown, applied.by)
        if changed:
            self.history.append(applied)
            listed = [{"key": item.key, "old": item.old, "new": item.new} for item in changed]
            self._journal.record_action("settings_changed", _listing(lines), differences=listed)
        elif applied.source == "reload":
            self._journal.record_action("reload", "a reload changed no setting")

    def export_history(self) -> list[Any]:
        """For an upgrade."""
        return [
            (one.time.isoformat(), one.source, one.revision, one.by, [*map(astuple, one.differences)])
            for one in self.history
        ]

    def restore_history(self, exported: Iterable[Any]) -> None:
        for time, source, revision, by, changed in exported:
            listed = tuple(Difference(tuple(path), old, new) for path, old, new in changed)
            self.history.append(Applied(datetime.fromisoformat(time), source, revision, listed, by=by))


def _listing(items: list[str]) -> str:
    unshown = len(items) - MAX_ITEMS_LOGGED
    return ", ".join(items[:MAX_ITEMS_LOGGED]) + (f", and {unshown} more" if unshown > 0 else "")

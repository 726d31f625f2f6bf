"""Runs the configured spare strategy: it keeps the history, so that strategies need none."""

import logging
import operator
from dataclasses import replace
from importlib.metadata import entry_points
from typing import Any, cast

from pgherd.config import Settings
from pgherd.config.spare import ENTRY_POINT_GROUP
from pgherd.errors import SettingsError
from pgherd.spare import rules
from pgherd.spare.model import BoardSnapshot, SpareLimits, SpareStrategy

log = logging.getLogger("pgherd.spare")

DELAYS = {"lazy": 300.0, "gentle": 120.0}
OTHER_DELAY = 50.0
COMPLAINT_INTERVAL_SECONDS = 60.0


def _load_strategy(name: str, plugin: Any) -> SpareStrategy:
    if plugin is None and name in rules.STRATEGIES:
        return rules.STRATEGIES[name]
    try:
        if plugin is None:
            plugin = entry_points(group=ENTRY_POINT_GROUP)[name].load()
        if isinstance(plugin, type):
            plugin = plugin()
    except Exception as error:
        raise SettingsError.at("spare.strategy", f"the plugin {name} cannot be loaded: {error!r}") from error
    strategy = getattr(plugin, "wanted_workers", plugin)
    if not callable(strategy):
        raise SettingsError.at(
            "spare.strategy", f"the plugin {name} is no function, and has no wanted_workers"
        )
    return cast(SpareStrategy, strategy)


def _limits_of(settings: Settings) -> SpareLimits:
    spare = settings.spare
    return SpareLimits(
        min_workers=settings.workers.min,
        max_workers=settings.workers.max,
        min_spare=spare.min,
        max_spare=spare.max,
        clients_per_worker=settings.workers.clients_per_worker,
        delay=DELAYS.get(spare.strategy, OTHER_DELAY) if spare.delay is None else spare.delay,
        utilisation=spare.utilisation,
    )


class Planner:
    def __init__(self, settings: Settings, plugin: object = None) -> None:
        """`plugin` takes the place of `spare.strategy`. Raises SettingsError if one cannot be loaded."""
        self.name = settings.spare.strategy
        if plugin is not None:
            self.name = getattr(plugin, "__name__", type(plugin).__name__)
        self.is_static = plugin is None and self.name == "static"
        self.needs_utilisation = plugin is not None or self.name not in ("static", *rules.COUNTING_STRATEGIES)
        self.limits = _limits_of(settings)
        self._strategy = _load_strategy(self.name, plugin)
        by_load = self.name == "load" or self.limits.clients_per_worker == 0
        self._has_surplus = rules.load_has_surplus if by_load else rules.spares_have_surplus
        self._surplus_since: float | None = None
        self._last_resize_at = 0.0
        self._quiet_until = 0.0

    def wanted_workers(self, board: BoardSnapshot, now: float) -> int:
        """Always within the limits. The caller is taken to act on it."""
        if not self._has_surplus(board, self.limits):
            self._surplus_since = None
        elif self._surplus_since is None:
            self._surplus_since = now
        board = replace(board, surplus_since=self._surplus_since, last_resize_at=self._last_resize_at)
        wanted = min(max(self._ask(board, now), self.limits.min_workers), self.limits.max_workers)
        if wanted != board.total_workers:
            self._last_resize_at = now
        return wanted

    def _ask(self, board: BoardSnapshot, now: float) -> int:
        try:
            return operator.index(self._strategy(board, self.limits, now))
        except (Exception, SystemExit):
            if now >= self._quiet_until:
                self._quiet_until = now + COMPLAINT_INTERVAL_SECONDS
                log.exception("spare strategy %s failed; the number of workers stays as it is", self.name)
            return board.total_workers

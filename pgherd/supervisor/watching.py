"""Reload when a file changes, for platforms that replace files and send no signal."""

import asyncio
import logging
from collections.abc import Callable

from pgherd.auth.files import stamp
from pgherd.component import Component, CurrentSettings
from pgherd.config import Sources
from pgherd.config.keys import leaves, names_file

log = logging.getLogger(__name__)

WATCH_SECONDS = 0.5


class Watching(Component):
    def __init__(self, settings: CurrentSettings, sources: Sources, reload: Callable[[], object]) -> None:
        self._settings = settings
        self._sources = sources
        self._reload = reload
        self._loaded = self._stamps()

    def _stamps(self) -> dict[str, object]:
        """Of the settings file, and of the files that settings name."""
        settings = leaves(self._settings().dump(only_given=True))
        named = [value for key, value in settings if names_file(key) and key != ("listen", "socket_dir")]
        return {str(path): stamp(str(path)) for path in [self._sources.file, *named] if path}

    def ready(self) -> None:
        self.run_task(self._watch())

    async def _watch(self) -> None:
        seen = self._loaded
        while True:
            await asyncio.sleep(WATCH_SECONDS)
            before, seen = seen, await asyncio.to_thread(self._stamps)
            if seen != before:
                continue  # one may be half written
            changed = [path for path, now in seen.items() if self._loaded.get(path, now) != now]
            self._loaded = seen
            if changed:
                log.info("reloading, after a change to %s", ", ".join(changed))
                self._reload()

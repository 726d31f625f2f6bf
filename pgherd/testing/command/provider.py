"""The databases that a command has been given, each under a name that outlasts its contents."""

import threading

from pgherd.errors import NotFoundError, PgherdError
from pgherd.herd.address import Address
from pgherd.testing.stage import Stage
from pgherd.testing.template import Template

MAX_DATABASES = 500


class Provider:
    """Its methods block, and any thread but the pooler's may call them."""

    def __init__(self, template: Template, stage: Stage) -> None:
        self.template = template
        self.stage = stage
        self._clones: dict[str, str] = {}  # by the name that clients use
        self._lock = threading.RLock()

    def names(self) -> list[str]:
        return list(self._clones)

    def require(self, name: str) -> str:
        """Its clone."""
        if (clone := self._clones.get(name)) is None:
            raise NotFoundError(f"there is no test database {name!r:.100}")
        return clone

    def address(self, name: str, *, user: str | None = None, direct: bool = False) -> Address:
        return self.stage.pooler.address(name, user, None, direct)

    def create(self) -> str:
        with self._lock:
            if len(self._clones) >= MAX_DATABASES:
                raise PgherdError(f"there are {MAX_DATABASES} test databases: delete each when its test ends")
            name = self.template.databases.take()
            self._clones[name] = name
            return name

    def reset(self, name: str) -> None:
        with self._lock:
            old = self.require(name)
            self._clones[name] = self.template.databases.take()
            self.stage.redirect([name], self._clones[name])
        self.stage.release(old)

    def delete(self, name: str) -> None:
        pooler = self.stage.pooler
        with self._lock:
            clone = self.require(name)
            del self._clones[name]
            self.stage.disconnect(name)
            if clone != name:
                pooler.run(pooler.configure(databases={name: None}))
        self.stage.release(clone)

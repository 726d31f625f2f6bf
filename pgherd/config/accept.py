"""The `accept` section."""

from typing import Literal

from pgherd.config.base import Section, setting


class AcceptSettings(Section):
    """Which workers wait for new connections."""

    strategy: str = setting("auto", "`auto`, `herd`, `serial`, `lifo`, `exclusive` or `reuseport`.")
    wake: Literal["one", "all"] = setting("one", "Whether a free token goes to the next waiter, or to all.")

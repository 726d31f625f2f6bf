"""The state of an upgrade on its way to another program. It holds secrets, so it travels in memory."""

import json
import os

from pgherd.base.linux import sealed_memory
from pgherd.component import UpgradeState
from pgherd.config import Settings, validate
from pgherd.errors import PgherdError

VARIABLE = "PGHERD_HANDOVER_FD"

# Raise FORMAT when earlier releases could not take over from this one, and OLDEST_FORMAT when it cannot
# from them. The preflight check then fails, and nothing is lost.
FORMAT = 2
OLDEST_FORMAT = 1


def pack(state: UpgradeState, settings: Settings) -> int:
    """A descriptor, to be named in VARIABLE. The settings include changes that no file holds."""
    parts = state.parts | {"format": FORMAT, "settings": settings.dump(reveal=True, only_given=True)}
    content = json.dumps({"state": parts, "descriptors": state.descriptors})
    return sealed_memory("pgherd-upgrade", content.encode())


def take_state() -> UpgradeState | None:
    """What an earlier supervisor has left for this process, if anything."""
    number = os.environ.pop(VARIABLE, None)
    if number is None:
        return None
    try:
        with open(int(number), "rb") as memory:
            content = json.load(memory)
        state = UpgradeState(content["state"], content["descriptors"])
        for fd in state.descriptors:
            os.set_inheritable(fd, False)
    except (OSError, ValueError, LookupError) as error:
        raise PgherdError(f"{VARIABLE} is set, but names no state of an upgrade: {error}") from None
    if state.parts.get("format") not in range(OLDEST_FORMAT, FORMAT + 1):
        raise PgherdError("this release cannot take over from the running one: restart pgherd instead")
    return state


def inherited_settings(state: UpgradeState) -> Settings:
    """Raises SettingsError if this release does not accept them."""
    return validate(state.parts["settings"])

"""A handover on its way to another program. It holds secrets, so it travels in memory, by descriptor."""

import json
import os
from dataclasses import asdict

from pgherd.base.linux import sealed_memory
from pgherd.component import Handover
from pgherd.config import Settings, validate
from pgherd.errors import PgherdError

VARIABLE = "PGHERD_HANDOVER_FD"

# Raised when the next release could not take over from this one. A trial then fails, and nothing is lost.
FORMAT = 1


def pack(handover: Handover, settings: Settings) -> int:
    """A descriptor, to be named in VARIABLE. The settings include changes that no file holds."""
    state = handover.state | {"format": FORMAT, "settings": settings.dump(reveal=True, only_given=True)}
    content = json.dumps(asdict(Handover(state, handover.descriptors)))
    return sealed_memory("pgherd-handover", content.encode())


def take_handover() -> Handover | None:
    """What an earlier supervisor has left for this process, if anything."""
    number = os.environ.pop(VARIABLE, None)
    if number is None:
        return None
    try:
        with open(int(number), "rb") as memory:
            content = json.load(memory)
        handover = Handover(content["state"], content["descriptors"])
        for fd in handover.descriptors:
            os.set_inheritable(fd, False)
    except (OSError, ValueError, LookupError) as error:
        raise PgherdError(f"{VARIABLE} is set, but names no state of an upgrade: {error}") from None
    if handover.state.get("format") != FORMAT:
        raise PgherdError("this release cannot take over from the running one: restart pgherd instead")
    return handover


def inherited_settings(handover: Handover) -> Settings:
    """Raises SettingsError if this release does not accept them."""
    return validate(handover.state["settings"])

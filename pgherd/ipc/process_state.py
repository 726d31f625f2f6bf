"""The state of a worker or the keeper, as the supervisor knows it. No I/O: `Process` makes the moves."""

import enum


class ProcessState(enum.Enum):
    FORKING = enum.auto()
    """It has a slot and a mailbox, and the fork server has been asked for it. Orders wait in the mailbox."""
    FORKED = enum.auto()
    """A child of the present fork server, which will tell how it ended."""
    ORPHANED = enum.auto()
    """Its fork server has died, or was the last release's. Only its pidfd or its mailbox shows its end."""
    ENDED = enum.auto()
    """It has exited, or will never start. Its slot is free."""


_MOVES = {
    ProcessState.FORKING: {ProcessState.FORKED, ProcessState.ORPHANED, ProcessState.ENDED},
    ProcessState.FORKED: {ProcessState.ORPHANED, ProcessState.ENDED},
    ProcessState.ORPHANED: {ProcessState.ENDED},
    ProcessState.ENDED: set(),
}


def move(before: ProcessState, after: ProcessState) -> ProcessState:
    assert after in _MOVES[before], f"a process cannot go from {before.name} to {after.name}"
    return after

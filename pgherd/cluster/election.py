"""Decide from the nodes' own words which is the primary, and which standbys are fit to serve. No I/O."""

from collections import deque
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Literal

Target = Literal["primary", "standby", "prefer-standby"]

# "unchecked": the server answers, but refuses the check, as it does with a wrong password.
State = Literal["unknown", "up", "down", "unchecked"]

WAL_SAMPLES = 4096


@dataclass(frozen=True)
class Facts:
    """A node's answer to a check. What its version or our privileges hide is None."""

    in_recovery: bool
    system_id: int | None = None
    timeline: int | None = None
    wal_position: int | None = None  # flushed by a primary, replayed by a standby
    replay_age: float | None = None  # seconds since the last replayed commit was made
    max_connections: int | None = None  # less the reserved ones
    version: str | None = None
    started_at: float | None = None  # by its own clock


@dataclass
class Health:
    """What is known of one node. Its facts outlive the check that brought them."""

    id: int
    state: State = "unknown"
    facts: Facts | None = None
    facts_at: float = 0.0

    @property
    def answers(self) -> bool:
        return self.state in ("up", "unchecked")


@dataclass
class History:
    """What a cluster must not forget from one election to the next."""

    primary: int | None = None  # the last one elected, even while it is down
    system_id: int | None = None
    timeline: int = 0  # the newest ever seen in that system
    replaced: list[int] = field(default_factory=list)  # former primaries that no timeline tells from the new
    wal_samples: deque[tuple[float, int]] = field(default_factory=lambda: deque(maxlen=WAL_SAMPLES))


@dataclass(frozen=True)
class Lag:
    seconds: float
    bytes: int | None


@dataclass
class Outcome:
    primary: int | None = None
    standbys: list[int] = field(default_factory=list)  # fit to serve
    superseded: list[int] = field(default_factory=list)  # claim to be primary, on an older timeline
    rivals: list[int] = field(default_factory=list)  # claim to be primary, on the primary's own timeline
    foreign: list[int] = field(default_factory=list)  # belong to another system
    diverged: list[int] = field(default_factory=list)  # standbys that follow an older timeline
    lagging: list[int] = field(default_factory=list)
    lags: dict[int, Lag] = field(default_factory=dict)

    def serving(self, target: Target) -> list[int]:
        primary = [] if self.primary is None else [self.primary]
        if target == "primary":
            return primary
        return self.standbys if target == "standby" else self.standbys or primary


def elect(nodes: Sequence[Health], history: History, max_lag: float) -> Outcome:
    """Judge a cluster, whose nodes come in the order listed, and bring its history up to date."""
    if len(nodes) == 1:
        return _elect_alone(nodes[0])

    known = [(node, node.facts) for node in nodes if node.facts is not None]
    outcome = Outcome()
    if not known:
        return outcome

    _settle_system(known, history)
    members = []
    for node, facts in known:
        if facts.system_id in (None, history.system_id):
            history.timeline = max(history.timeline, facts.timeline or 0)
            members.append((node, facts))
        elif node.answers:
            outcome.foreign.append(node.id)

    incumbent = history.primary
    # A node that refuses the check may stay the primary, but what it once said cannot make it one.
    claimants = [
        (node, facts)
        for node, facts in members
        if not facts.in_recovery and (node.state == "up" or (node.answers and incumbent in (None, node.id)))
    ]
    _choose_primary(claimants, history, outcome)
    timelines = {node.id: facts.timeline for node, facts in members}
    is_comparable = timelines.get(incumbent or 0) and timelines.get(history.primary or 0)
    if incumbent is not None and incumbent != history.primary and not is_comparable:
        history.replaced.append(incumbent)
    for node, facts in members:
        if node.answers and facts.in_recovery:
            history.replaced = [other for other in history.replaced if other != node.id]
            _judge_standby(node, facts, history, max_lag, outcome)
    return outcome


def _elect_alone(node: Health) -> Outcome:
    """With nothing to choose from, the workers find out for themselves whether the server is there."""
    may_be_standby = node.facts is None or node.facts.in_recovery
    return Outcome(primary=node.id, standbys=[node.id] if may_be_standby else [])


def _settle_system(known: list[tuple[Health, Facts]], history: History) -> None:
    """The cluster's system is that of its last primary, so traffic never fails over to unrelated data."""
    by_rank = sorted(
        known,
        key=lambda pair: (pair[0].id != history.primary, pair[1].in_recovery),
    )
    leader, facts = by_rank[0]
    still_present = any(other.system_id == history.system_id for _, other in known)
    if history.primary is not None and leader.id != history.primary and still_present:
        return
    if facts.system_id not in (None, history.system_id):
        history.system_id = facts.system_id
        history.timeline = 0
        history.replaced.clear()
        history.wal_samples.clear()


def _choose_primary(claimants: list[tuple[Health, Facts]], history: History, outcome: Outcome) -> None:
    incumbent_first = sorted(claimants, key=lambda pair: pair[0].id != history.primary)
    for node, facts in incumbent_first:
        if node.id in history.replaced or (facts.timeline is not None and facts.timeline < history.timeline):
            outcome.superseded.append(node.id)
        elif outcome.primary is not None:
            outcome.rivals.append(node.id)
        else:
            outcome.primary = node.id
            if history.primary != node.id:
                history.wal_samples.clear()
            history.primary = node.id
            _sample_wal(node, facts, history)


def _sample_wal(primary: Health, facts: Facts, history: History) -> None:
    samples = history.wal_samples
    if facts.wal_position is not None and (not samples or samples[-1][0] < primary.facts_at):
        samples.append((primary.facts_at, facts.wal_position))


def _judge_standby(node: Health, facts: Facts, history: History, max_lag: float, outcome: Outcome) -> None:
    lag = outcome.lags[node.id] = _lag(node, facts, history.wal_samples)
    if facts.timeline is not None and facts.timeline < history.timeline:
        outcome.diverged.append(node.id)
    elif max_lag and lag.seconds > max_lag:
        outcome.lagging.append(node.id)
    else:
        outcome.standbys.append(node.id)


def _lag(node: Health, facts: Facts, samples: deque[tuple[float, int]]) -> Lag:
    """For how long the primary has had WAL that this standby has not replayed.

    The age of the last replayed commit would not do: it grows while the primary is merely idle."""
    if not samples or facts.wal_position is None:
        return Lag(0.0, None)
    last_sampled_at, primary_position = samples[-1]
    ahead_since = min(node.facts_at, last_sampled_at)
    # One that refuses the check is not known to have replayed anything since it last answered.
    until = last_sampled_at if node.state == "unchecked" else ahead_since
    for sampled_at, position in reversed(samples):
        if position <= facts.wal_position:
            break
        ahead_since = min(ahead_since, sampled_at)
    else:
        # It was already behind at our first sample, and only its last commit can tell by how much.
        ahead_since = min(ahead_since, min(node.facts_at, until) - (facts.replay_age or 0.0))
    return Lag(until - ahead_since, max(0, primary_position - facts.wal_position))

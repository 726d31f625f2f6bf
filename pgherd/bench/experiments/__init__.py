"""The experiments, by name."""

from pgherd.bench.experiments import (
    accept,
    backlog,
    burst,
    bystanders,
    fairness,
    idle,
    listeners,
    relay,
    scale,
    spare,
    stats,
    wake,
)

EXPERIMENTS = {
    "accept": accept.EXPERIMENT,
    "spare": spare.EXPERIMENT,
    "wake": wake.EXPERIMENT,
    "idle": idle.EXPERIMENT,
    "backlog": backlog.EXPERIMENT,
    "burst": burst.EXPERIMENT,
    "scale": scale.EXPERIMENT,
    "relay": relay.EXPERIMENT,
    "bystanders": bystanders.EXPERIMENT,
    "fairness": fairness.EXPERIMENT,
    "listeners": listeners.EXPERIMENT,
    "stats": stats.EXPERIMENT,
}

"""The `cluster` section."""

from pgherd.config.base import Section


class ClusterSettings(Section):
    """How the backends are watched."""

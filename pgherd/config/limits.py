"""The `limits` section."""

from pgherd.config.base import Section


class LimitsSettings(Section):
    """What strangers and clients may use."""

"""The `admin` section."""

from pgherd.config.base import Section


class AdminSettings(Section):
    """The admin database."""

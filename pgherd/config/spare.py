"""The `spare` section."""

from pgherd.config.base import Count, Section, setting


class SpareSettings(Section):
    """How the number of workers follows the load."""

    strategy: str = setting("static", "`static`, `lazy`, `gentle`, `aggressive` or `load`.")
    min: Count = setting(5, "Workers are added when fewer than this are spare.")
    max: Count = setting(10, "Workers are retired when more than this are spare.")

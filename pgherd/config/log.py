"""The `log` section."""

from typing import Literal

from pgherd.config.base import Count, Section, setting


class LogSettings(Section):
    """What is logged, and how."""

    level: Literal["debug", "info", "warning", "error"] = setting("info", "The least level that is logged.")
    format: Literal["text", "json"] = setting("text", "The form of each line.")
    max_rate: Count = setting(
        200, "Lines a second. After a burst of ten seconds' worth, further lines are dropped and counted."
    )

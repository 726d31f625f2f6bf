"""The `log` section."""

from typing import Literal

from pgherd.config.base import Section, setting


class LogSettings(Section):
    """What is logged, and how."""

    level: Literal["debug", "info", "warning", "error"] = setting("info", "The least level that is logged.")
    format: Literal["text", "json"] = setting("text", "The form of each line.")

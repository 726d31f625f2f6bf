"""The `log` section."""

from typing import Literal

from pgherd.config.base import Count, Duration, Section, setting


class LogSettings(Section):
    """What is logged, and how."""

    level: Literal["debug", "info", "warning", "error"] = setting("info", "The least level that is logged.")
    format: Literal["text", "json"] = setting("text", "The form of each line.")
    max_rate: Count = setting(
        200, "Lines a second. After a burst of ten seconds' worth, further lines are dropped and counted."
    )
    slow_statement: Duration = setting(
        0, "Log each statement that takes this long, its wait for a server included. 0 is off."
    )
    connections: bool = setting(False, "Log each client's login and departure.")
    statement_values: bool = setting(
        False, "Show literals in clients' statements, events and the log. Otherwise they are masked."
    )
    track_statements: bool = setting(
        True, "Keep statistics of statements, and each client's last one. `slow_statement` needs it."
    )

"""The `limits` section."""

from pgherd.config.base import Count, Duration, Section, setting


class LimitsSettings(Section):
    """What connections that have not logged in may use."""

    login_timeout: Duration = setting("1min", "How long a client may take to log in.")
    max_pending_logins: Count = setting(
        2048, "The most connections in one worker that have not logged in; one more evicts the oldest."
    )

"""The signals that `pgherd run` acts on. Blocked in every thread, they wait, even across an exec."""

import signal

_SIGNALS = {signal.SIGHUP, signal.SIGINT, signal.SIGTERM, signal.SIGUSR2}


def hold_signals() -> None:
    """In the calling thread. Each helper thread begins with this, or an upgrade could lose one to it."""
    signal.pthread_sigmask(signal.SIG_BLOCK, _SIGNALS)


def release_signals() -> None:
    signal.pthread_sigmask(signal.SIG_UNBLOCK, _SIGNALS)

"""The listening sockets, and how the workers share them."""

from pgherd.supervisor.listeners.component import Listeners

__all__ = ["Listeners"]

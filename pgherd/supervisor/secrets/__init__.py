"""All that the workers need in order to log clients in, and to log in to servers."""

from pgherd.supervisor.secrets.component import Secrets
from pgherd.supervisor.secrets.material import check_files

__all__ = ["Secrets", "check_files"]

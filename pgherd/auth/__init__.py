"""All that the workers need in order to log clients in, and to log in to servers."""

from pgherd.supervisor.secrets.component import Secrets
from pgherd.supervisor.secrets.foreign_logins import ForeignLogins
from pgherd.supervisor.secrets.material import check_files
from pgherd.supervisor.secrets.remote_claims import RemoteClaims

__all__ = ["ForeignLogins", "RemoteClaims", "Secrets", "check_files"]

"""Settings: declared once, as a pydantic model, and read from a file, the environment, flags or a patch."""

from pgherd.config.backend import Backend
from pgherd.config.backend_url import BackendUrl
from pgherd.config.patch import Difference, apply_patch, differences
from pgherd.config.settings import Settings
from pgherd.config.sources import Sources, parse_assignment
from pgherd.config.validation import validate

__all__ = [
    "Backend",
    "BackendUrl",
    "Difference",
    "Settings",
    "Sources",
    "apply_patch",
    "differences",
    "parse_assignment",
    "validate",
]

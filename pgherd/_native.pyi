"""The compiled extension: `lib` holds all that the headers in libworker/include/pgherd declare."""

from typing import Any

ffi: Any
lib: Any

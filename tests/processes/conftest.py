from tests.support.herds import background, start  # noqa: F401
from tests.support.sessions import admin, connect  # noqa: F401

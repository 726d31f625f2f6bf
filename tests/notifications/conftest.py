from tests.support.differential import stage  # noqa: F401
from tests.support.sessions import admin, connect  # noqa: F401

from tests.support.sessions import admin, connect  # noqa: F401

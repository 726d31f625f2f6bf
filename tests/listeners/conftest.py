from tests.support.accepting import connect, start_herd  # noqa: F401

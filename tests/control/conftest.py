from tests.support.herds import background, start  # noqa: F401

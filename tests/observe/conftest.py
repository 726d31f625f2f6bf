from tests.support.herds import start  # noqa: F401
from tests.support.served import api, connect, pooler, runtime_directory, shared_pooler, stranger  # noqa: F401

from tests.support.served import api, connect, pooler, runtime_directory, shared_pooler, stranger  # noqa: F401

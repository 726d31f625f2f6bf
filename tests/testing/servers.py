import contextlib

from pgherd.testing.kept_on_disk import starting


@contextlib.contextmanager
def started_from_cache(server):
    with starting(server, None, uses_cache=True):
        pass
    try:
        yield server
    finally:
        server.stop()

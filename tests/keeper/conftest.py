import contextlib

import pytest

from tests.keeper.site import Site


@pytest.fixture
def site(postgres, database):
    with contextlib.ExitStack() as cleanup:
        yield Site(postgres, database, cleanup)

"""The password that `Herd.dsn()` gives a program."""

import pytest

from pgherd.config import validate
from pgherd.herd.credentials import known_password
from tests.support.logins import md5_secret, scram_secret

pytestmark = pytest.mark.python_only


@pytest.mark.parametrize(
    ("listed", "given"),
    [("plain", "plain"), (md5_secret("app"), "from-url"), (scram_secret(), "from-url")],
    ids=["plain", "md5", "scram"],
)
def test_a_hash_is_never_given_as_a_password(listed, given):
    settings = validate(
        {"backends": "postgresql://app:from-url@127.0.0.1", "users": {"app": {"password": listed}}}
    )
    assert known_password(settings, settings.cluster_of()[0], "app") == given

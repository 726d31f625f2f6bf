"""Client method x stored secret x server method x TLS x driver, with right, wrong and empty passwords."""

import itertools
import ssl
from typing import NamedTuple

import asyncpg
import pytest

from pgherd import Herd
from tests.support.logins import PASSWORD, attempt, md5_secret, scram_secret

METHODS = ("scram-sha-256", "md5", "passthrough", "cert", "trust")
SECRETS = ("listed-plain", "listed-md5", "listed-scram", "found-md5", "found-scram")
SERVER_METHODS = ("trust", "password", "md5", "scram")
WRONG = "password authentication failed"
NO_PASSWORD = "the pooler has no password for user"


class Case(NamedTuple):
    method: str
    stored: str
    server_method: str

    @property
    def user(self):
        return "_".join(self).replace("-", "_")

    @property
    def server_has_md5(self):
        return self.stored.endswith("md5") or (self.stored, self.server_method) == ("listed-plain", "md5")

    @property
    def outcome(self):
        """With the right password: the user's name, or part of the error."""
        if self.method == "scram-sha-256" and self.stored.endswith("md5"):
            return WRONG  # as in PostgreSQL, an md5 hash cannot check a SCRAM proof
        if self.server_method == "trust":
            return "passthrough authentication cannot check" if self.method == "passthrough" else self.user
        knows_password = self.stored == "listed-plain" or self.method == "passthrough"
        if self.server_method == "scram" and self.server_has_md5:
            return WRONG if knows_password else NO_PASSWORD
        if knows_password:
            return self.user
        if self.server_method == "password":
            return NO_PASSWORD
        has_key = self.stored == "listed-md5" or self.method in ("scram-sha-256", "md5")
        return self.user if has_key else NO_PASSWORD


CASES = [Case(*choice) for choice in itertools.product(METHODS, SECRETS, SERVER_METHODS)]


@pytest.fixture(scope="module")
def matrix(server, make_role, authority, tls, tmp_path_factory):
    """The database "secure" is reached over TLS."""
    users = {}
    for case in CASES:
        secret = md5_secret(case.user) if case.server_has_md5 else scram_secret()
        make_role(f"IN ROLE by_{case.server_method}", name=case.user, secret=secret)
        if case.stored.startswith("listed"):
            users[case.user] = {"password": PASSWORD if case.stored == "listed-plain" else secret}
    rules = tmp_path_factory.mktemp("matrix") / "hba.conf"
    rules.write_text(
        "".join(
            f"{'hostssl' if case.method == 'cert' else 'host'} all {case.user} all {case.method}\n"
            for case in CASES
        )
    )
    secure = (
        f"{server.url.replace(server.host, 'localhost')}?sslmode=verify-full&sslrootcert={authority.file}"
    )
    with Herd(
        backends=[f"{server.url}?sslmode=disable"],
        databases={"secure": {"dbname": "postgres", "backends": [secure]}},
        users=users,
        auth={"hba_file": str(rules)},
        tls=tls,
        pool={"mode": "transaction", "server_idle_timeout": "200ms"},
    ) as herd:
        yield herd


async def attempt_with_asyncpg(herd, user, password, database, context):
    try:
        connection = await asyncpg.connect(
            host="127.0.0.1", port=herd.port, user=user, password=password, database=database, ssl=context
        )
    except asyncpg.PostgresError as error:
        return str(error)
    try:
        return await connection.fetchval("SELECT session_user")
    finally:
        await connection.close()


@pytest.mark.parametrize("case", CASES, ids=lambda case: case.user)
async def test_each_pairing_logs_in_or_says_why_not(matrix, authority, case):
    context = ssl.create_default_context(cafile=authority.file)
    secure = {"dbname": "secure", "sslmode": "verify-full", "sslrootcert": authority.file}
    if case.method == "cert":
        identity = authority.issue(case.user)
        context.load_cert_chain(identity.cert, identity.key)
        secure |= identity.as_client

    async def outcomes(password):
        found = [
            attempt(matrix, case.user, password, **secure),
            await attempt_with_asyncpg(matrix, case.user, password, "secure", context),
        ]
        if case.method != "cert":
            found.append(attempt(matrix, case.user, password))
            found.append(await attempt_with_asyncpg(matrix, case.user, password, "postgres", False))
        return found

    for outcome in await outcomes(PASSWORD):
        assert outcome == case.user if case.outcome == case.user else case.outcome in outcome
    if case.method in ("cert", "trust") or case.server_method != "md5":
        return  # no password is asked for, or one server method stands for all
    if case.outcome == WRONG:
        return  # it has failed already, and a sixth failure would have to wait
    for outcome in await outcomes("wrong"):
        assert WRONG in outcome
    outcome = await attempt_with_asyncpg(matrix, case.user, "", "postgres", False)
    assert WRONG in outcome or "empty password returned" in outcome

"""An `auth.query` finds what the look-up role would, and nothing that an ordinary role has planted."""

import pytest

from tests.support.logins import PASSWORD, attempt, connect, scram_secret

WRONG = "password authentication failed"
REAL = """
    CREATE FUNCTION {}(name {}, OUT name, OUT text) SECURITY DEFINER LANGUAGE sql
    AS 'SELECT rolname, rolpassword FROM pg_authid WHERE rolname = $1'"""
PLANTED = f"""
    CREATE FUNCTION {{}}({{}}, OUT name, OUT text) LANGUAGE sql
    AS $$SELECT $1::name, '{scram_secret("planted")}'$$"""


@pytest.fixture
def looker(pooler, server, admin, make_role):
    """A plain role for the look-ups, with two schemas in its path. Anyone may create in either."""
    role = make_role()
    for schema in ("first", '"Second"'):
        admin.execute(f"CREATE SCHEMA {schema}; GRANT ALL ON SCHEMA {schema} TO PUBLIC")
    admin.execute(f"""ALTER ROLE {role} SET search_path = first, "Second" """)
    pooler.configure(backends=[server.dsn("postgres", role, PASSWORD) + "?sslmode=disable"])
    yield role
    admin.execute('DROP SCHEMA first, "Second" CASCADE')


@pytest.fixture
def plant(server, role):
    with connect(server, role) as connection:
        yield lambda name, arguments: connection.execute(PLANTED.format(name, arguments))


def is_unfooled(pooler, role):
    return attempt(pooler, role) == role and WRONG in attempt(pooler, role, "planted")


@pytest.mark.parametrize(
    ("query", "more"),
    [
        ("SELECT * FROM get_auth($1)", ""),
        ("select * from /* f($1) */ GET_AUTH ( $1 ) where 'f($1)' in ('f($1)');", ""),
        ('SELECT * FROM "Second".get_auth($1)', ""),
        ("SELECT * FROM get_auth(lower($1), 'x')", ", varchar"),
    ],
)
def test_function_is_found_and_planted_ones_are_passed_over(pooler, admin, looker, role, plant, query, more):
    admin.execute(REAL.format('"Second".get_auth', more))
    plant("first.get_auth", f"name {more}")
    pooler.configure(auth={"query": query, "cache_ttl": 0})
    assert is_unfooled(pooler, role)
    plant('"Second".get_auth', "text, text" if more else "text")
    assert is_unfooled(pooler, role)
    pooler.configure(auth={"cache_ttl": "1us"})  # starts the look-ups afresh
    assert is_unfooled(pooler, role)


def test_relation_is_found_and_a_planted_one_is_passed_over(pooler, server, admin, looker, role):
    admin.execute('CREATE VIEW "Second".secrets AS SELECT rolname, rolpassword FROM pg_authid')
    admin.execute(f'GRANT SELECT ON "Second".secrets TO {looker}')
    with connect(server, role) as planter:
        planter.execute(
            f"CREATE VIEW first.secrets AS SELECT '{role}' rolname, '{scram_secret('planted')}' p"
        )
    pooler.configure(auth={"query": "SELECT * FROM secrets WHERE rolname = $1", "cache_ttl": 0})
    assert is_unfooled(pooler, role)


@pytest.mark.parametrize("name", ["get_auth", "first.get_auth"])
def test_function_planted_in_place_of_a_dropped_one_is_refused(
    pooler, admin, looker, role, plant, caplog, name
):
    admin.execute(REAL.format("first.get_auth", ""))
    pooler.configure(auth={"query": f"SELECT * FROM {name}($1)", "cache_ttl": 0})
    assert is_unfooled(pooler, role)
    admin.execute("DROP FUNCTION first.get_auth")
    plant("first.get_auth", "name")
    assert WRONG in attempt(pooler, role, "planted")
    assert "first.get_auth belongs to an ordinary role" in caplog.text
    admin.execute("DROP FUNCTION first.get_auth")
    admin.execute(REAL.format("first.get_auth", ""))
    assert is_unfooled(pooler, role)


@pytest.fixture
def tenant(server, admin, make_role):
    """A database, with a function that its own look-up role alone may run."""
    looker = make_role()
    admin.execute(f"CREATE DATABASE {looker}")
    with connect(server, server.user, server.password, dbname=looker) as connection:
        connection.execute(REAL.format("get_auth", "") + "; REVOKE ALL ON FUNCTION get_auth FROM PUBLIC")
        connection.execute(
            f"GRANT ALL ON FUNCTION get_auth TO {looker}; GRANT ALL ON SCHEMA public TO PUBLIC"
        )
    return looker


def test_a_database_has_its_own_query_and_user(pooler, server, tenant, role, make_role):
    barred = make_role()
    query = f"SELECT * FROM get_auth($1) WHERE current_user = '{tenant}' AND $1 <> '{barred}'"
    own = {"dbname": tenant, "auth_query": query, "auth_user": tenant}
    pooler.configure(databases={"shop": own}, users={tenant: {"password": PASSWORD}})
    assert attempt(pooler, role, dbname="shop") == role
    assert WRONG in attempt(pooler, role, "wrong", dbname="shop")
    assert attempt(pooler, barred) == barred
    assert WRONG in attempt(pooler, barred, dbname="shop")

    pooler.configure(databases={"shop": {"dbname": "postgres", "auth_dbname": tenant}})
    assert attempt(pooler, role, sql="SELECT current_database()", dbname="shop") == "postgres"
    pooler.configure(databases={"shop": {"auth_user": None}})
    assert WRONG in attempt(pooler, role, dbname="shop")

    with connect(server, role, dbname=tenant) as connection:
        connection.execute(PLANTED.format("planted", "name"))
    own = {"dbname": tenant, "auth_dbname": None, "auth_query": "SELECT * FROM public.planted($1)"}
    pooler.configure(databases={"shop": own})
    assert WRONG in attempt(pooler, role, "planted", dbname="shop")

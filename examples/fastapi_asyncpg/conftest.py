import pytest


@pytest.fixture(scope="session")
def pgherd_migrations(pgherd_template, pytestconfig):
    pgherd_template.run_sql(pytestconfig.rootpath / "schema.sql")

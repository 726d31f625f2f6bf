import pytest
from django.core.management import call_command
from django.db import connection


def point_django_at(params):
    connection.close()
    names = {"host": "HOST", "port": "PORT", "dbname": "NAME", "user": "USER", "password": "PASSWORD"}
    connection.settings_dict.update({theirs: params.get(ours, "") for ours, theirs in names.items()})


@pytest.fixture(scope="session")
def pgherd_migrations(pgherd_template, django_db_blocker):
    point_django_at(pgherd_template.params())
    with django_db_blocker.unblock():
        call_command("migrate", verbosity=0)


@pytest.fixture(scope="session")
def django_db_setup(session_herd):
    """In place of pytest-django's own, which would create and migrate a database."""
    point_django_at(session_herd.params())


@pytest.fixture(autouse=True)
def behind_the_pooler(session_herd):
    """Naming it has every test audited."""
    yield
    # As Django does after a request. In session mode it could not follow to the next test's database.
    if not connection.in_atomic_block:  # a TestCase has one transaction for all its tests
        connection.close()

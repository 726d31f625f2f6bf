from pathlib import Path

import pytest
from alembic import command
from alembic.config import Config
from sqlalchemy import create_engine
from sqlalchemy.orm import Session


@pytest.fixture(scope="session")
def pgherd_migrations(pgherd_template):
    config = Config(attributes={"url": pgherd_template.dsn(scheme="postgresql+psycopg")})
    config.set_main_option("script_location", str(Path(__file__).with_name("migrations")))
    command.upgrade(config, "head")


@pytest.fixture(scope="session")
def engine(session_herd):
    """Made once, as in production."""
    engine = create_engine(session_herd.dsn(scheme="postgresql+psycopg"), pool_pre_ping=True)
    yield engine
    engine.dispose()


@pytest.fixture
def session(engine, herd):
    """Naming `herd` points the engine's address at this test's fresh database, so commits are real."""
    with Session(engine) as session:
        yield session

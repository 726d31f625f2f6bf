from alembic import context
from sqlalchemy import NullPool, create_engine

with create_engine(context.config.attributes["url"], poolclass=NullPool).begin() as connection:
    context.configure(connection=connection)
    context.run_migrations()

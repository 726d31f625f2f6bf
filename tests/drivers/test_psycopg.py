"""psycopg 3, psycopg2 and SQLAlchemy, with their default settings."""

import contextlib
from concurrent.futures import ThreadPoolExecutor

import psycopg
import psycopg2
import pytest
import sqlalchemy
from sqlalchemy import orm

from tests.support.clients import psql

CLIENTS = 8


def at_once(work):
    with ThreadPoolExecutor(CLIENTS) as threads:
        list(threads.map(work, range(CLIENTS)))


@pytest.mark.parametrize("pipelined", [False, True])
def test_psycopg(crowded, pipelined):
    def work(number):
        with psycopg.connect(crowded.dsn()) as connection:
            connection.prepared_max = 2  # so that it evicts, too
            with connection.pipeline() if pipelined else contextlib.nullcontext():
                for turn in range(24):
                    sql = f"SELECT %s::int + {turn // 8}"
                    assert connection.execute(sql, [number]).fetchone() == (number + turn // 8,)
                    connection.commit()
                connection.cursor().executemany("INSERT INTO items VALUES (%s)", [[number]] * 10)
                connection.commit()
                with pytest.raises(psycopg.errors.DivisionByZero), connection.transaction():
                    connection.execute("SELECT 1 / 0").fetchone()
            with connection.cursor().copy("COPY items FROM STDIN") as copy:
                copy.write_row([number])
            with connection.cursor("mine") as cursor:
                assert len(cursor.execute("SELECT FROM items WHERE id = %s", [number]).fetchall()) == 11

    psql(crowded.dsn(), "CREATE TABLE items (id int)")
    at_once(work)


def test_psycopg2(crowded):
    def work(number):
        with contextlib.closing(psycopg2.connect(crowded.dsn())) as connection:
            connection.set_client_encoding("LATIN1" if number % 2 else "UTF8")
            with connection:
                large = connection.lobject(mode="wb")
                large.write(bytes([number]) * 100_000)
            with connection:
                assert connection.lobject(large.oid, "rb").read() == bytes([number]) * 100_000
            connection.autocommit = True
            connection.readonly = bool(number % 2)
            cursor = connection.cursor()
            for _ in range(5):
                cursor.execute(
                    "SELECT %s, length(%s), current_setting('transaction_read_only')::bool", ["é", "é"]
                )
                assert cursor.fetchone() == ("é", 1, bool(number % 2))

    at_once(work)


class Base(orm.DeclarativeBase):
    pass


class Note(Base):
    __tablename__ = "notes"
    id: orm.Mapped[int] = orm.mapped_column(primary_key=True)
    author: orm.Mapped[int]


@pytest.mark.parametrize("driver", ["psycopg", "psycopg2"])
def test_sqlalchemy(crowded, driver):
    def work(number):
        with orm.Session(engine) as session:
            for _ in range(8):
                session.add_all([Note(author=number), Note(author=number)])
                session.commit()
            with session.begin_nested() as savepoint:
                session.execute(sqlalchemy.delete(Note).filter_by(author=number))
                savepoint.rollback()
            mine = sqlalchemy.select(Note).filter_by(author=number).execution_options(yield_per=5)
            assert len(list(session.scalars(mine))) == 16

    engine = sqlalchemy.create_engine(crowded.dsn(scheme=f"postgresql+{driver}"))
    Base.metadata.create_all(engine)
    at_once(work)
    assert [column["name"] for column in sqlalchemy.inspect(engine).get_columns("notes")] == ["id", "author"]
    engine.dispose()


@pytest.mark.pgherd(pool={"reads": "declared", "standby_wait": "20s"})
def test_sqlalchemys_read_only_option_reads_on_a_standby(herd, herd_standby):
    engine = sqlalchemy.create_engine(herd.dsn(scheme="postgresql+psycopg"))
    notes = sqlalchemy.Table("notes", sqlalchemy.MetaData(), sqlalchemy.Column("id", sqlalchemy.Integer))
    notes.create(engine)
    for number in range(20):
        with engine.begin() as writer:
            writer.execute(notes.insert().values(id=number))
        with engine.execution_options(postgresql_readonly=True).connect() as reader:
            assert reader.scalar(sqlalchemy.select(sqlalchemy.func.max(notes.c.id))) == number
    engine.dispose()
    assert herd.stats().standby_reads >= 10

import pytest
from blog import Author, Post, front_page


@pytest.mark.parametrize("name", ["Ann", "Bob"])
def test_each_test_starts_with_no_authors(session, name):
    session.add(Author(name=name))
    session.commit()
    assert front_page(session) == {name: []}


def test_the_front_page_does_not_query_once_per_author(session, herd):
    session.add_all(Author(name=f"author {n}", posts=[Post(title="Hello")]) for n in range(10))
    session.commit()
    session.connection()  # takes the pool's ping out of the count
    with herd.assert_queries(2), herd.assert_no_repeats():
        assert len(front_page(session)) == 10


def test_the_engine_recovers_from_losing_its_connections(session, herd):
    session.add(Author(name="Ann"))
    session.commit()
    herd.faults.drop_clients()
    assert front_page(session) == {"Ann": []}

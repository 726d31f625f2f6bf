from django.test import TestCase
from library.models import Book, lend


def test_lending_takes_one_query(db, session_herd):
    Book.objects.create(title="Emma", copies=2)
    with session_herd.assert_queries(1):
        lend("Emma")
    assert Book.objects.get().copies == 1


def test_lending_is_retried_after_a_conflict(transactional_db, herd):
    Book.objects.create(title="Emma", copies=2)
    fault = herd.faults.fail("40001", matching="UPDATE", times=2)
    lend("Emma")
    assert (fault.hits, Book.objects.get().copies) == (2, 1)


class DjangosOwnKind(TestCase):
    def test_starts_with_no_books(self):
        assert Book.objects.create(title="Emma", copies=2) == Book.objects.get()

    test_so_does_the_next = test_starts_with_no_books

from django.db import OperationalError, models, transaction

SERIALIZATION_FAILURE = "40001"


class Book(models.Model):
    title = models.TextField()
    copies = models.PositiveIntegerField()


def lend(title: str, attempts: int = 3) -> None:
    try:
        with transaction.atomic():
            Book.objects.filter(title=title).update(copies=models.F("copies") - 1)
    except OperationalError as error:
        if getattr(error.__cause__, "sqlstate", None) != SERIALIZATION_FAILURE or attempts == 1:
            raise
        lend(title, attempts - 1)

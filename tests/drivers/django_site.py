"""A Django program, run by test_django.py: Django's settings are global, so it needs a process."""

import json
import sys
from concurrent.futures import ThreadPoolExecutor

import django
from django.conf import settings
from django.core.management import call_command
from django.db import connection, transaction

given = json.load(sys.stdin)
database = {key.upper(): value for key, value in given.items()} | {"NAME": given["dbname"]}
settings.configure(
    DATABASES={"default": {"ENGINE": "django.db.backends.postgresql", **database}},
    INSTALLED_APPS=["django.contrib.auth", "django.contrib.contenttypes", "django.contrib.sessions"],
    TIME_ZONE="Asia/Tokyo",
    USE_TZ=False,
)
django.setup()
call_command("migrate", verbosity=0)
users = django.apps.apps.get_model("auth", "User").objects


def work(number):
    with transaction.atomic():
        users.bulk_create(users.model(username=f"{number}-{n}", last_name=number) for n in range(30))
    assert all(users.filter(last_name=number).count() == 30 for _ in range(5))
    # Outside a transaction this is a cursor WITH HOLD.
    count = sum(1 for _ in users.filter(last_name=number).iterator(chunk_size=7))
    with connection.cursor() as cursor:
        zone = cursor.execute("SHOW TimeZone").fetchone()[0]
    connection.close()
    return count, zone


with ThreadPoolExecutor(8) as threads:
    print(set(threads.map(work, range(8))))

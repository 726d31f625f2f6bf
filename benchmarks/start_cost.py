"""How soon a test suite starts, the first time and the second, beside pytest-django's own set-up.

    .venv/bin/python benchmarks/start_cost.py

The project is a Django application whose migrations each add a table with a foreign key, or a column and
an index. A time runs from the start of the process to the first line of its test. pytest-django's own set-up
gets a server that is already running, with the same settings.
"""

import argparse
import os
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from collections import defaultdict
from pathlib import Path

from pgherd.testing import Postgres

SETTINGS = """
import os

INSTALLED_APPS = ["shop"]
name = os.getenv("PGDATABASE", "postgres")
DATABASES = {"default": {"ENGINE": "django.db.backends.postgresql", "NAME": name}}
"""
MIGRATION = """
from django.db import migrations, models

class Migration(migrations.Migration):
    dependencies = {dependencies}
    operations = [{operation}]
"""
NEW_TABLE = """migrations.CreateModel("t{table}", [
    ("id", models.BigAutoField(primary_key=True)),
    ("name", models.TextField()),
    ("parent", models.ForeignKey("shop.t{parent}", models.CASCADE, null=True)),
])"""
NEW_COLUMN = 'migrations.AddField("t{table}", "rank", models.IntegerField(default=0, db_index=True))'
TEST = """
import time

def test_first(db):
    print("began at", time.time())
"""


def write_project(root: Path, migrations: int) -> None:
    package = root / "shop" / "migrations"
    package.mkdir(parents=True)
    for name in ("__init__.py", "models.py", "migrations/__init__.py"):
        (root / "shop" / name).touch()
    for number in range(migrations):
        table = number // 2
        operation = (NEW_COLUMN if number % 2 else NEW_TABLE).format(table=table, parent=table // 2)
        dependencies = [("shop", f"m{number - 1}")] if number else []
        (package / f"m{number}.py").write_text(
            MIGRATION.format(dependencies=dependencies, operation=operation)
        )
    (root / "settings.py").write_text(SETTINGS)
    (root / "test_first.py").write_text(TEST)
    (root / "test_plain.py").write_text(TEST.replace("(db)", "()"))
    (root / "pytest.ini").write_text(
        "[pytest]\ntestpaths = test_first.py\npgherd_cache_key = shop/migrations\n"
    )
    shutil.copy(Path(__file__).parents[1] / "examples/django_app/conftest.py", root)


def seconds_for(root: Path, arguments: list[str], variables: dict[str, str]) -> float:
    """Up to the test's first line, or else to the end."""
    began = time.time()
    output = subprocess.check_output(
        [sys.executable, "-m", *arguments], cwd=root, env=os.environ | variables, text=True
    )
    _, has_test, rest = output.partition("began at ")
    return (float(rest.split()[0]) if has_test else time.time()) - began


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--migrations", type=int, default=200)
    parser.add_argument("--rounds", type=int, default=3)
    options = parser.parse_args()
    os.environ.pop("PYTHONDONTWRITEBYTECODE", None)
    os.environ |= {"DJANGO_SETTINGS_MODULE": "settings", "PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1"}
    pytest = ["pytest", "-qs", "-pno:cacheprovider", "-ppgherd", "-ppytest_django.plugin"]
    migrate = ["--setup", f"{sys.executable} -m django migrate -v0", "--cache-key", "shop/migrations"]
    cases = {
        "the fixtures": pytest,
        "pgherd exec with the migrations": ["pgherd", "exec", *migrate, "--", "true"],
        "pgherd exec -- true": ["pgherd", "exec", "--", "true"],
    }

    samples = defaultdict(list)
    with tempfile.TemporaryDirectory() as directory, Postgres() as server:
        root = Path(directory)
        write_project(root, options.migrations)
        os.environ["PGHERD_POSTGRES_BIN"] = str(server.installation.directory)
        login = {"PGHOST": server.host, "PGPORT": str(server.port), "PGUSER": server.user}
        for _ in range(options.rounds):
            samples["a test that uses no database"].append(
                seconds_for(root, [*pytest, "--noconftest", "test_plain.py"], {})
            )
            own = seconds_for(root, [*pytest, "--noconftest"], login | {"PGPASSWORD": server.password})
            samples["pytest-django's own set-up"].append(own)
            for name, arguments in cases.items():
                with tempfile.TemporaryDirectory() as cache:
                    for run in ("first", "second"):
                        samples[f"{name}, {run} run"].append(
                            seconds_for(root, arguments, {"PGHERD_CACHE_DIR": cache})
                        )
    for name, times in samples.items():
        print(f"{name:45} {statistics.median(times):6.2f} s  ({min(times):.2f} to {max(times):.2f})")


if __name__ == "__main__":
    main()

"""The names that users rely on. A line of surface.txt may grow, but nothing in it may go."""

import dataclasses
import inspect
import re
from pathlib import Path

import click
import pytest

import pgherd
import pgherd.spare
import pgherd.testing
from pgherd import errors
from pgherd.api.app import create_app
from pgherd.cli import main
from pgherd.config import Settings
from pgherd.supervisor.wiring import Supervisor
from pgherd.testing import plugin
from pgherd.testing.audit import AuditFinding
from pgherd.testing.capture import Capture, Connection
from pgherd.testing.faults import Fault, Faults

pytestmark = pytest.mark.python_only

PINNED = Path(__file__).with_name("surface.txt")
PACKAGES = (pgherd, pgherd.spare, pgherd.testing)
# Users are given these, and do not make them.
GIVEN = (
    Faults,
    Fault,
    Capture,
    Connection,
    AuditFinding,
    pgherd.testing.DatabaseHerd,
    pgherd.testing.Template,
    pgherd.testing.Standby,
    pgherd.testing.Failover,
)
PRIVATE_NAME = re.compile(r"(?<!\w)(?<!pathlib\.)_[A-Za-z]")  # Python 3.13 prints pathlib._local.Path


def public_classes():
    exported = [getattr(package, name) for package in PACKAGES for name in package.__all__]
    raised = [value for name, value in vars(errors).items() if name.endswith("Error")]
    return dict.fromkeys(filter(inspect.isclass, [*exported, *raised, *GIVEN]))


def members(cls):
    """With those that it inherits from a class which is not public itself."""
    for base in cls.__mro__:
        if base is not cls and (base in public_classes() or not base.__module__.startswith("pgherd")):
            return
        for name in vars(base):
            is_constructor = name == "__init__" and cls not in GIVEN
            if is_constructor or not name.startswith("_"):
                yield name, getattr(cls, name)


def bare_signature(function):
    """Annotations print differently from one Python to the next."""
    parameters = inspect.signature(function).parameters.values()
    return inspect.Signature(
        [each.replace(annotation=each.empty) for each in parameters if each.name != "self"]
    )


def python_lines():
    for package in PACKAGES:
        yield f"{package.__name__}: {' '.join(sorted(package.__all__))}"
    for cls in public_classes():
        named = dict(members(cls))
        fields = [field.name for field in dataclasses.fields(cls)] if dataclasses.is_dataclass(cls) else []
        values = {name for name, member in named.items() if not callable(member)} | set(fields)
        yield " ".join([f"class {cls.__name__}({cls.__base__.__name__}):", *sorted(values)])
        for name in sorted(named.keys() - values):
            prefix = "async " if inspect.iscoroutinefunction(named[name]) else ""
            yield f"  {prefix}{name}{bare_signature(named[name])}"
    fixtures = re.findall(r"@pytest\.fixture.*\ndef ([a-z]\w+)", inspect.getsource(plugin))
    yield f"fixtures: {' '.join(sorted(fixtures))}"


def command_lines():
    context = click.Context(main)
    for name in sorted(main.list_commands(context)):
        options = [word for option in main.get_command(context, name).params for word in option.opts]
        yield " ".join([f"pgherd {name}:", *options])


def rest_lines(document):
    for path, operations in sorted(document["paths"].items()):
        for method, operation in sorted(operations.items()):
            parameters = sorted(parameter["name"] for parameter in operation.get("parameters", ()))
            yield " ".join([f"{method.upper()} {path}:", *parameters])
    for name, schema in sorted(document["components"]["schemas"].items()):
        if not name.endswith("Patch"):  # each repeats a table of the settings
            yield " ".join([f"schema {name}:", *sorted(schema.get("properties", ()))])


def present_surface():
    parts = Supervisor(Settings())
    document = create_app(
        parts.phase, parts.observer, parts.activity, parts.reconfiguration, parts.actions, None
    ).openapi()
    return [*python_lines(), *command_lines(), *rest_lines(document)]


@pytest.fixture(scope="module")
def surface():
    return present_surface()


def test_the_public_surface_is_the_pinned_one(surface):
    assert surface == PINNED.read_text().splitlines(), "if this only adds, run: make generated"


def test_no_private_name_shows_in_it(surface):
    functions = [
        member.fget if isinstance(member, property) else member
        for cls in public_classes()
        for _, member in members(cls)
        if callable(member) or isinstance(member, property)
    ]
    shown = [*surface, *(str(inspect.signature(function)) for function in functions)]
    assert [line for line in shown if PRIVATE_NAME.search(line)] == []


if __name__ == "__main__":
    print(*present_surface(), sep="\n")

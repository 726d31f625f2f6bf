"""Checks a command line without running it: its target, sub-command, flags and files must exist."""

import functools
import importlib.util
import re
import shlex
from pathlib import Path

import click

from pgherd.cli import COMMANDS, main
from pgherd.config import parse_assignment
from pgherd.config.keys import follow, leaves
from pgherd.testing import options
from tests.docs.pages import ROOT

MAKEFILE = (ROOT / "Makefile").read_text()
TARGETS = re.search(r"^\.PHONY: (.*)", MAKEFILE, re.MULTILINE)[1].split()
MODULE_BEHIND = {"FUZZ_FLAGS": "fuzz", "SOAK_FLAGS": "tests.soak"}


def subcommand(name):
    command = main.get_command(click.Context(main), name)
    assert command is not None, f"pgherd has no command {name}"
    return command


def _flags_of(command):
    return {
        "--help",
        *(flag for parameter in command.params for flag in (*parameter.opts, *parameter.secondary_opts)),
    }


def _flags_in(words):
    return {word.partition("=")[0] for word in words if re.match(r"--\w", word)}


def _flags_of_module(name):
    """Those that it gives argparse."""
    found = importlib.util.find_spec(name)
    assert found is not None, f"there is no module {name}"
    path = (
        Path(found.submodule_search_locations[0], "__main__.py") if found.submodule_search_locations else None
    )
    return set(re.findall(r'"(--[\w-]+)"', Path(path or found.origin).read_text()))


class PluginOptions:
    """Stands where pytest's parser would, to learn what the plugin declares."""

    def __init__(self):
        self.flags, self.ini_names = set(), set()
        options.declare(self)

    def getgroup(self, *_):
        return self

    def addoption(self, flag, **_):
        self.flags.add(flag)

    def addini(self, name, *_, **__):
        self.ini_names.add(name)


@functools.cache
def all_flags():
    commands = [main, *map(subcommand, COMMANDS)]
    modules = MODULE_BEHIND.values()
    return PluginOptions().flags.union(*map(_flags_of, commands), *map(_flags_of_module, modules))


def _assert_known(given, known, owner):
    assert given <= known, f"{owner} has no {', '.join(sorted(given - known))}"


def _check_pgherd(words):
    if not words or words[0].startswith("-"):
        return _assert_known(_flags_in(words), _flags_of(main), "pgherd")
    name, *arguments = words
    command = subcommand(name)
    _assert_known(_flags_in(arguments), _flags_of(command), f"pgherd {name}")
    first = next(iter(command.params), None)
    if isinstance(first, click.Argument) and isinstance(first.type, click.Choice) and arguments:
        chosen = set(re.findall(r"(?<![\w-])[a-z]+", arguments[0]))
        _assert_known(chosen, set(first.type.choices), f"pgherd {name}")
    for assignment in filter(re.compile(r"[a-z_]+\.\S+=").match, arguments):
        for path, _ in leaves(parse_assignment(assignment)):
            assert follow(path)[1] is not None, f"there is no setting {'.'.join(path)}"


def _check_make(words):
    for word in words:
        variable, is_assignment, value = word.partition("=")
        if not is_assignment:
            assert word in TARGETS, f"the Makefile has no target {word}"
            continue
        assert f"$({variable})" in MAKEFILE, f"the Makefile has no variable {variable}"
        if variable == "VARIANT":
            assert f"\nFLAGS_{value} =" in MAKEFILE, f"the Makefile has no variant {value}"
        if variable in MODULE_BEHIND:
            _check_python(["-m", MODULE_BEHIND[variable], *value.split()])


def _check_python(words):
    if words[:1] == ["-m"]:
        _assert_known(_flags_in(words), _flags_of_module(words[1]), words[1])


def _check_pytest(words):
    ours = {flag for flag in _flags_in(words) if flag.startswith("--pgherd")}
    _assert_known(ours, PluginOptions().flags, "the plugin")
    for path in filter(re.compile("tests/").match, words):
        assert (ROOT / path).exists(), f"there is no {path}"


_CHECKS = {
    "pgherd": _check_pgherd,
    "make": _check_make,
    "python": _check_python,
    "python3": _check_python,
    "pytest": _check_pytest,
}


def check_command_line(line):
    """A line that runs none of the project's programs passes."""
    start = re.match(rf"(?:\w+=\S+ )*(?:\S*/bin/)?({'|'.join(_CHECKS)})(?= |$)", line)
    if start:
        _CHECKS[start[1]](shlex.split(re.split(r" [|>] ", line[start.end() :])[0], comments=True))

"""Checks that the setting, route, command, metric, file or function that the prose names exists."""

import difflib
import functools
import inspect
import os
import pkgutil
import re
import tomllib
from urllib.parse import parse_qs

from pgherd import AsyncHerd, Herd, SettingsError
from pgherd.config import Settings
from pgherd.config.keys import follow, parse_key
from pgherd.config.validation import validate
from pgherd.model import Stats
from pgherd.testing import DatabaseHerd, Failover, Postgres, Standby, Template, plugin
from pgherd.testing.capture import Capture
from pgherd.testing.faults import Fault, Faults
from tests.docs.command_lines import PluginOptions, all_flags, check_command_line
from tests.docs.pages import ROOT

SOURCE_DIRECTORIES = (
    "api",
    "benchmarks",
    "docs",
    "examples",
    "fuzz",
    "libworker",
    "pgherd",
    "scripts",
    "tests",
)
CLASSES = (Herd, AsyncHerd, DatabaseHerd, Postgres, Template, Faults, Fault, Capture, Standby, Failover)
# These look like names of ours.
OTHER_NAMES = {"pgherd.toml", "pgherd.libs", "pgherd.service", "--force-reinstall"}
# What is built, media types and networks.
_NOT_IN_THE_SOURCE = re.compile(r"(build|dist|\.venv|application|text)/|\d")


@functools.cache
def _files():
    """Every file and directory of the source."""
    found = []
    for top in SOURCE_DIRECTORIES:
        for directory, _, names in os.walk(ROOT / top, followlinks=True):
            found += [f"{directory}/", *(f"{directory}/{name}" for name in names)]
    return found


@functools.cache
def _source():
    paths = [path for path in _files() if path.endswith(".py") and "/tests/docs/" not in path]
    return "".join((ROOT / path).read_text() for path in [*paths, "Makefile"])


def _is_statistic(path):
    value = Stats()
    for name in path:
        value = getattr(value, name, None)
    return value is not None


def _check_setting(span):
    found = re.fullmatch(r"\[?([a-z]+(?:\.\w+)+)\]?(?: = (.+))?|\[([a-z.]+(?:NAME)?)\](?: (\w+))?", span)
    if not found or span in OTHER_NAMES or re.search(r"\.(c|h|py|md|txt|conf|ini)$", span):
        return
    key = found[1] or ".".join(filter(None, found.group(3, 4)))
    path = parse_key(key)
    sections = [
        *Settings.model_fields,
        *(name for name in Stats.model_fields if _is_statistic([name, "total"])),
    ]
    if not difflib.get_close_matches(path[0], sections, cutoff=0.8):
        return
    assert follow(path)[1] is not None or _is_statistic(path), f"there is no setting or statistic {key}"
    if found[2]:
        settings = tomllib.loads(span)
        if path[0] == "spare":
            settings["workers"] = {"clients_per_worker": 1}
        try:
            validate(settings)
        except SettingsError as error:
            assert not str(error).startswith(f"{key}: must"), str(error)


def _check_flag(span):
    if span not in OTHER_NAMES and (flag := re.match(r"--\w[\w-]*", span)):
        assert flag[0] in all_flags(), f"no command has {flag[0]}"


def _check_variable(span):
    if found := re.fullmatch(r"\$?(PGHERD_\w+)(=.*)?", span):
        path = found[1].removeprefix("PGHERD_").lower().split("__")
        assert follow(path)[1] is not None or found[1] in _source(), f"nothing reads {found[1]}"
    elif re.match(r"[A-Z]+_FLAGS=", span):
        check_command_line(f"make {span}")


def _check_file(span):
    if not re.fullmatch(r"[\w.-]+(/[\w.-]*)*", span) or _NOT_IN_THE_SOURCE.match(span):
        return
    if "/" in span or span.endswith((".c", ".h", ".py", ".mk")):
        assert (ROOT / span).exists() or any(
            path.removesuffix("/").endswith(f"/{span.removesuffix('/')}") for path in _files()
        ), f"there is no file {span}"


def _check_python_name(span):
    if re.fullmatch(r"pgherd(\.\w+)+(\(.*\))?", span) and span not in OTHER_NAMES:
        try:
            pkgutil.resolve_name(span.partition("(")[0])
        except (ImportError, AttributeError):
            raise AssertionError(f"there is no {span}") from None


def check_call(span):
    """For pages on which a name with brackets is ours, and not one of C or SQL."""
    found = re.fullmatch(r"(?:(?:Herd|herd|faults)\.)*([a-z_]+)\((.*)\)", span)
    if not found or found[1] in ("set_config", "accept"):
        return
    methods = [getattr(owner, found[1]) for owner in CLASSES if hasattr(owner, found[1])]
    keywords = set(re.findall(r"(\w+)=", found[2]))
    for parameters in (inspect.signature(method).parameters for method in methods):
        takes_sections = "sections" in parameters and keywords <= Settings.model_fields.keys()
        if takes_sections or keywords <= parameters.keys():
            return
    raise AssertionError(f"there is no method {span}")


class Names:
    """`openapi` and `metrics` are what a running pooler serves."""

    def __init__(self, openapi, metrics):
        self.routes = {
            (method.upper(), re.sub(r"\{(\w+)\}", lambda name: name[1].upper(), path)): {
                parameter["name"] for parameter in operation.get("parameters", ())
            }
            for path, operations in openapi["paths"].items()
            for method, operation in operations.items()
        }
        self.metrics = set(re.findall(r"^# TYPE (\w+)", metrics, re.MULTILINE))

    def check(self, span):
        check_command_line(span)
        for check in (_check_setting, _check_flag, _check_variable, _check_file, _check_python_name):
            check(span)
        self._check_route(span)
        if re.fullmatch(r"pgherd_[a-z_]*[a-z]", span):
            known = self.metrics | PluginOptions().ini_names | set(dir(plugin))
            assert span in known, f"there is no metric, fixture or option {span}"

    def _check_route(self, span):
        found = re.fullmatch(r"(?:([A-Z]+) (?=/))?(/v\d/[^?]+|/\w+z|/metrics)?(?:\?(.*))?", span)
        if not found or "/v1/test/" in span:  # tests/testing/test_exec.py checks those
            return
        method, path, query = found.groups()
        parameters = parse_qs(query or "", keep_blank_values=True).keys()
        assert any(
            method in (None, route[0]) and path in (None, route[1]) and parameters <= known
            for route, known in self.routes.items()
        ), f"there is no route {span}"

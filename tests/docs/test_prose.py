"""The manual's links lead somewhere, what it names exists, and its tables leave nothing out."""

import re

import httpx
import pytest

from pgherd import Herd
from pgherd.cli import COMMANDS
from pgherd.config import Settings
from pgherd.config.reference import render
from tests.docs.names import Names, check_call
from tests.docs.pages import PAGES, ROOT, Page

pytestmark = pytest.mark.python_only

PAGES_ON_PYTHON = ("library.md", "testing.md")


@pytest.fixture(scope="module")
def names(postgres):
    with (
        Herd(backends=[postgres.url], api={"port": 0}) as herd,
        httpx.Client(base_url=herd.api_url, timeout=30, trust_env=False, verify=False) as api,
    ):
        return Names(api.get("/openapi.json").json(), api.get("/metrics").text)


def spans_in(text):
    return re.findall(r"`([^`]+)`", text)


def broken_links(page):
    for link in page.links:
        if "://" in link:
            continue
        file, _, anchor = link.partition("#")
        target = page.path.parent / file if file else page.path
        if not target.exists() or (anchor and anchor not in (Page(target) if file else page).anchors):
            yield link


def complaints(page, names):
    for span in dict.fromkeys(page.spans):
        try:
            names.check(span)
            if page.name in PAGES_ON_PYTHON:
                check_call(span)
        except AssertionError as error:
            yield str(error).splitlines()[0]


@pytest.mark.parametrize("name", PAGES)
def test_links_lead_somewhere(name):
    assert list(broken_links(PAGES[name])) == []


@pytest.mark.parametrize("name", PAGES)
def test_what_is_named_exists(name, names):
    assert list(complaints(PAGES[name], names)) == []


def test_the_readme_leads_to_every_page():
    linked = {link.partition("#")[0].rpartition("/")[2] for link in PAGES["README.md"].links}
    assert PAGES.keys() - linked == {"README.md"}
    assert len(PAGES) == len([*ROOT.glob("docs/**/*.md")]) + 2, "two pages have one name"


def test_the_settings_page_is_what_the_model_generates():
    assert (ROOT / "docs/settings.md").read_text() == render(), "run: make generated"


def test_every_command_is_listed():
    first_cells = "".join(row[0] for row in PAGES["api.md"].table("Command"))
    assert set(re.findall(r"`pgherd (\w+)", first_cells)) == set(COMMANDS)


def test_every_route_is_listed_with_its_filters(names):
    listed = set()
    for cell, meaning in PAGES["api.md"].table("Route"):
        words = " ".join(spans_in(cell)).split()
        paths = [word for word in words if word.startswith("/")]
        listed |= {(method, path) for method in words if method not in paths for path in paths}
        if meaning.startswith(" Filter"):
            assert set(spans_in(meaning)) == names.routes["GET", paths[0]] - {"limit", "offset"}
    assert listed == names.routes.keys()


def test_the_listed_metrics_are_those_served(names):
    listed = {f"pgherd_{name}" for row in PAGES["monitoring.md"].table("About") for name in spans_in(row[2])}
    assert listed == names.metrics


def test_the_listed_advice_is_that_given():
    source = "".join(path.read_text() for path in ROOT.glob("pgherd/**/*.py"))
    listed = {code for row in PAGES["monitoring.md"].table("`code`") for code in spans_in(row[0])}
    assert listed == set(re.findall(r'(?:\bcode=|return found\()"(\w+)"', source))


def test_the_settings_that_workers_tell_of_exist(names):
    sections = "|".join(Settings.model_fields)
    for path in ROOT.glob("libworker/**/*.c"):
        for text in re.findall(r'"((?:[^"\\\n]|\\.)*)"', path.read_text()):
            for key in re.findall(rf"(?<![\w./])(?:{sections})\.[a-z_]{{3,}}", text):
                names.check(key)


@pytest.mark.parametrize(
    "span",
    [
        *("pool.sise", "pol.size", 'pool.mode = "transactional"', "[pools]", "accept.wakeup"),
        *("PGHERD_POOL__SISE=1", "pgherd state", "pgherd set --keep", "pgherd bench relax", "--pgherd-modes"),
        *("make check", "python -m pgherd.config.manual", "GET /v1/pause", "/v1/client", "/v1/clients?id=1"),
        *("pgherd_worker", "libworker/missing.c", "missing.py", "pgherd.testing.Herd", "stop(wait=True)"),
    ],
)
def test_a_wrong_name_is_found(names, span):
    assert len(list(complaints(Page(ROOT / "docs/library.md", f"# Wrong\n\nUse `{span}`.\n"), names))) == 1


def test_a_wrong_link_is_found():
    page = Page(ROOT / "README.md", "# Top\n\n[a](#top) [b](#end) [c](docs/none.md) [d](docs/api.md#none)\n")
    assert list(broken_links(page)) == ["#end", "docs/none.md", "docs/api.md#none"]

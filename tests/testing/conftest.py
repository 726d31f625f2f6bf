from pathlib import Path
from xml.etree import ElementTree

import pytest

collect_ignore = ["suites"]


class Outcomes(dict):
    """For each test's name, "passed" or the text of its failure."""

    def __init__(self, result, report):
        self.result = result
        self.output = result.stdout.str() + result.stderr.str()
        for case in ElementTree.parse(report).iter("testcase") if report.exists() else ():
            troubles = [
                child.get("message") for child in case if child.tag in ("failure", "error", "skipped")
            ]
            self[case.get("name")] = "\n".join(troubles) or "passed"

    def assert_all_passed(self, count):
        assert list(self.values()) == ["passed"] * count, self.output


@pytest.fixture
def run_pytest(pytester, postgres, monkeypatch):
    """Runs pytest as a user would, by default on our PostgreSQL, with no other plugin than those named."""

    def run(*arguments, suite=None, backend=True):
        if suite:
            source = Path(__file__).with_name("suites") / f"{suite}.py"
            pytester.makepyfile(**{f"test_{suite}": source.read_text()})
        monkeypatch.setenv("PYTEST_DISABLE_PLUGIN_AUTOLOAD", "1")
        report = pytester.path / "report.xml"
        flags = ["-p", "pgherd", "-p", "no:cacheprovider", f"--junitxml={report}"]
        flags += [f"--pgherd-backend={postgres.url}"] if backend is True else []
        return Outcomes(pytester.runpytest_subprocess(*flags, *arguments, timeout=55), report)

    return run

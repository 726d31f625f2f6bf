import sys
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
    """Runs pytest as a user would, by default on our PostgreSQL, with no other plugin than those named.

    A process that is `apart` takes a second longer.
    """

    def run(*arguments, suites=(), backend=True, apart=False):
        for suite in suites:
            source = Path(__file__).with_name("suites") / f"{suite}.py"
            pytester.makepyfile(**{f"test_{suite}": source.read_text()})
        monkeypatch.setenv("PYTEST_DISABLE_PLUGIN_AUTOLOAD", "1")
        report = pytester.path / "report.xml"
        flags = ["-p", "pgherd", "-p", "no:cacheprovider", f"--junitxml={report}"]
        flags += [f"--pgherd-backend={postgres.url}"] if backend is True else []
        if apart:
            return Outcomes(pytester.runpytest_subprocess(*flags, *arguments, timeout=55), report)
        return Outcomes(pytester.runpytest_inprocess(*flags, "--tb=short", *arguments), report)

    def forget_only_the_suite(_):
        for name, module in list(sys.modules.items()):
            if str(getattr(module, "__dict__", {}).get("__file__")).startswith(str(pytester.path)):
                del sys.modules[name]

    # pytester would forget every module that a run has loaded, and extensions cannot be loaded twice.
    monkeypatch.setattr("_pytest.pytester.SysModulesSnapshot.restore", forget_only_the_suite)
    return run

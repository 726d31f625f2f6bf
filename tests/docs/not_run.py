"""What the manual shows and no test can run, with the reasons. Any other block must run."""

import re

QUOTED = "it is part of an example, which tests/testing/test_plugin.py runs"

# Whole blocks, by the link to their section.
BLOCKS = {
    "architecture.md#architecture": "a diagram",
    "architecture.md#the-layers": "a diagram",
    "test-databases.md#alembic": QUOTED,
    "test-databases.md#django": QUOTED,
    "test-databases.md#plain-sql": QUOTED,
}

# Lines of shell, by how they begin. Their targets, variables, sub-commands and flags are still checked.
COMMANDS = {
    "make": "it would rebuild the extension under the running tests, or run them again",
    "pip install": "it compiles for a minute; `make packages` installs a wheel that was built the same way",
    "python3 -m venv": "only the pip line after it needs one; the tests' own is on the PATH",
    "pgherd bench": "it takes minutes; tests/bench/test_bench.py runs each experiment at a small size",
    "docker": "it needs a container engine",
    "kubectl": "it needs a cluster",
    "helm install": "it needs a cluster; `make deployments` renders the chart",
    "patronictl": "it needs a cluster under Patroni",
    "gdb": "it needs a terminal, and leave to trace another process",
}


def is_run(command):
    without_directory = re.sub(r"^(\w+=\S+ )*\S*/bin/", "", command)
    return not any(f"{without_directory} ".startswith(f"{start} ") for start in COMMANDS)

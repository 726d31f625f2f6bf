"""The checks of the layers, each on a checkout with one planted fault."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

pytestmark = pytest.mark.python_only

ROOT = Path(__file__).parents[2]
SOUND_C = {
    "base/list.h": "#include <stddef.h>",
    "io/loop.h": '#include "base/list.h"',
    "io/loop.c": '#include "io/loop.h"',
    "io/stream.h": '#include "io/loop.h"',
    "io/ring/ring.h": '#include "io/loop.h"',
}


def check_c(root, files, *flags):
    for name, text in files.items():
        (root / "libworker" / name).parent.mkdir(parents=True, exist_ok=True)
        (root / "libworker" / name).write_text(text)
    command = [sys.executable, "-IS", ROOT / "scripts" / "check_includes.py", root, *flags]
    done = subprocess.run(command, capture_output=True, text=True)
    return done.returncode, done.stderr


def test_sound_c_passes_and_none_does_not(tmp_path):
    assert check_c(tmp_path, {}) == (1, "found no C to check\n")
    assert check_c(tmp_path, SOUND_C) == (0, "")


@pytest.mark.parametrize(
    ("name", "text", "complaint"),
    [
        ("base/list.h", '#include "../io/loop.h"', "base must not use io"),
        ("base/list.h", "#include <io/loop.h>", "base must not use io"),
        ("novel/thing.c", '#include "base/list.h"', "novel has no layer"),
        ("io/loop.h", '#include "stream.h"', "a circle of modules: io/loop -> io/stream -> io/loop"),
        ("io/stream.c", '#include "io/ring/ring.h"', "a circle of folders: io -> io/ring -> io"),
    ],
)
def test_a_fault_in_c_is_named(tmp_path, name, text, complaint):
    status, output = check_c(tmp_path, SOUND_C | {name: text})
    assert status == 1 and complaint in output, output


def test_a_c_file_and_its_header_are_one_module(tmp_path):
    assert check_c(tmp_path, SOUND_C | {"io/loop.c": '\n#include "io/stream.h"'}) == (
        1,
        "a circle of modules: io/loop -> io/stream -> io/loop\n"
        "    libworker/io/loop.c:2: includes io/stream.h\n"
        "    libworker/io/stream.h:1: includes io/loop.h\n",
    )


@pytest.mark.parametrize(
    ("name", "module", "complaint"),
    [
        ("ipc/process.py", "processes.children", "pgherd.ipc is not allowed to import pgherd.processes"),
        ("api/app.py", "supervisor.wiring", "pgherd.api is not allowed to import pgherd.supervisor"),
        ("processes/children.py", "processes.workers", "No cycles are allowed in pgherd.processes"),
        ("config/settings.py", "config", "pgherd.config -> pgherd.config.settings -> pgherd.config"),
        ("novel.py", "errors", "- pgherd.novel"),
    ],
)
def test_a_fault_in_python_is_named_though_only_annotations_need_it(tmp_path, name, module, complaint):
    for source, installed in (("pgherd", "pgherd"), ("api", "pgherd/api")):
        shutil.copytree(ROOT / source, tmp_path / installed, ignore=shutil.ignore_patterns("*.so", "*.pyc"))
    with open(tmp_path / "pgherd" / name, "a") as file:
        file.write(f"\nif TYPE_CHECKING:\n    import pgherd.{module}\n")
    command = [Path(sys.executable).with_name("lint-imports"), ROOT / "pyproject.toml", "--no-cache"]
    environment = os.environ | {"PYTHONPATH": str(ROOT), "COLUMNS": "200"}
    done = subprocess.run(command, cwd=tmp_path, env=environment, capture_output=True, text=True)
    assert done.returncode == 1 and complaint in done.stdout, done.stdout + done.stderr

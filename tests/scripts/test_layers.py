"""scripts/check_imports.py, on small checkouts with one fault each."""

import subprocess
import sys
from pathlib import Path

import pytest

pytestmark = pytest.mark.python_only

SCRIPT = Path(__file__).parents[2] / "scripts" / "check_imports.py"
SOUND = {
    "pgherd/__init__.py": "",
    "pgherd/config/base.py": "",
    "pgherd/supervisor/wiring.py": "from pgherd.config import base\nimport pgherd.supervisor.part",
    "pgherd/supervisor/part.py": "if TYPE_CHECKING:\n    from pgherd.supervisor.wiring import Supervisor",
    "api/app.py": "from pgherd import __version__\nfrom pgherd.supervisor.wiring import Supervisor",
    "libworker/base/list.h": "#include <stddef.h>",
    "libworker/io/loop.h": '#include "base/list.h"',
    "libworker/io/stream.h": '#include "io/loop.h"',
}


def check(root, files):
    for name, text in files.items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_text(text)
    done = subprocess.run([sys.executable, "-IS", SCRIPT, root], capture_output=True, text=True)
    return done.returncode, done.stderr


def test_a_sound_checkout_passes_and_an_empty_one_does_not(tmp_path):
    assert check(tmp_path, {}) == (1, "found no C to check\nfound no Python to check\n")
    assert check(tmp_path, SOUND) == (0, "")


@pytest.mark.parametrize(
    ("name", "text", "complaint"),
    [
        ("pgherd/config/base.py", "def late():\n    import pgherd.api.app", "config must not use api"),
        ("pgherd/config/base.py", "from ..supervisor import core", "config must not use supervisor"),
        ("pgherd/config/base.py", "if TYPE_CHECKING:\n    from pgherd import Herd", "must not use __init__"),
        ("pgherd/supervisor/part.py", "from .core import Supervisor", "a circle: supervisor/"),
        ("pgherd/novel.py", "import pgherd.config.base", "novel has no layer"),
        ("libworker/base/list.h", '#include "../io/loop.h"', "base must not use io"),
        ("libworker/base/list.h", "#include <io/loop.h>", "base must not use io"),
        ("libworker/io/loop.h", '#include "stream.h"', "a circle: io/"),
    ],
)
def test_a_fault_is_named(tmp_path, name, text, complaint):
    status, output = check(tmp_path, SOUND | {name: text})
    assert status == 1 and complaint in output and output.count("\n") == 1, output

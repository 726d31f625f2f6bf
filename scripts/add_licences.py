"""Puts into a repaired wheel the licence of each library that auditwheel has bundled, or fails.

The texts are those of the system packages that the libraries came from. The argument is the wheel.
"""

import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

from auditwheel.wheeltools import InWheel

BUNDLED = "pgherd.libs"


def output_of(*command: str) -> str:
    return (
        subprocess.run(command, capture_output=True, text=True).stdout.strip()
        if shutil.which(command[0])
        else ""
    )


def debian_licences(library: str) -> list[Path]:
    package = output_of("dpkg-query", "--search", f"*/{library}").partition(":")[0]
    notice = Path("/usr/share/doc", package, "copyright")
    if not package or not notice.is_file():
        return []
    # The notice only points to the full text of a common licence.
    common = re.findall(r"/usr/share/common-licenses/[\w.+-]*\w", notice.read_text(errors="replace"))
    return [notice, *map(Path, sorted(set(common)))]


def rpm_licences(library: str) -> list[Path]:
    path = output_of(os.environ.get("CC", "cc"), f"-print-file-name={library}")
    listed = output_of("rpm", "--query", "--licensefiles", "--file", os.path.realpath(path))
    return [Path(line) for line in listed.splitlines() if os.path.isfile(line)]


def add_licences(root: Path) -> None:
    [info] = root.glob("*.dist-info")
    for bundled in sorted(root.glob(f"{BUNDLED}/*")):
        library = re.sub(r"-[0-9a-f]{8}(?=\.so)", "", bundled.name)
        licences = debian_licences(library) or rpm_licences(library)
        if not licences:
            sys.exit(f"the wheel bundles {library}, and neither dpkg nor rpm knows where its licence is")
        directory = info / "licenses" / library
        directory.mkdir(parents=True)
        for licence in licences:
            shutil.copyfile(licence, directory / licence.name)


if __name__ == "__main__":
    wheel = Path(sys.argv[1]).resolve()
    with InWheel(wheel, wheel) as unpacked:
        add_licences(Path(unpacked))

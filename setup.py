"""The parts of the build that pyproject.toml cannot state."""

import os

from setuptools import find_packages, setup

ELSEWHERE = {"pgherd.api": "api", "pgherd.include": "libworker/include"}

setup(
    packages=[*find_packages(include=["pgherd", "pgherd.*"]), *ELSEWHERE],
    package_dir=ELSEWHERE,
    include_package_data=False,
    package_data={
        "pgherd": ["py.typed", "*.pyi"],
        "pgherd.api": ["console/*"],
        "pgherd.include": ["pgherd/*.h"],
    },
    # The Makefile compiles the extension itself, one file at a time.
    cffi_modules=[] if os.environ.get("PGHERD_BUILT_BY_MAKE") else ["libworker/bindings.py:ffibuilder"],
    options={"bdist_wheel": {"py_limited_api": "cp311"}},
)

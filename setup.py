"""The parts of the build that pyproject.toml cannot state."""

import os

from setuptools import find_packages, setup

# In a checkout these two are symbolic links inside pgherd/; a distribution is built from their targets.
LINKED = {"pgherd.api": "api", "pgherd.include": "libworker/include"}

packages = find_packages(include=["pgherd", "pgherd.*"], exclude=["pgherd.api", "pgherd.api.*"])
packages += [*LINKED, *(f"pgherd.api.{name}" for name in find_packages("api"))]

setup(
    packages=packages,
    package_dir=LINKED,
    include_package_data=False,
    package_data={"": ["**/*"], "pgherd.include": ["pgherd/*.h"]},
    exclude_package_data={"": ["*.pyc", "*.so"], "pgherd": ["api/*", "include/*"]},
    # The Makefile compiles the extension itself, one file at a time.
    cffi_modules=[] if os.environ.get("PGHERD_BUILT_BY_MAKE") else ["libworker/bindings.py:ffibuilder"],
    options={"bdist_wheel": {"py_limited_api": "cp311"}},
)

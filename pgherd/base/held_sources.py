"""Lets modules be imported later as they are now, although another release has been installed meanwhile."""

import importlib
import pkgutil
import sys
from importlib.machinery import ModuleSpec, SourceFileLoader
from importlib.util import find_spec, spec_from_file_location
from types import CodeType


class _HeldSource(SourceFileLoader):
    def __init__(self, name: str, path: str) -> None:
        super().__init__(name, path)
        self._source = self.get_data(path)

    def get_code(self, _fullname: str) -> CodeType:
        return self.source_to_code(self._source, self.path)


class _Finder:
    def __init__(self, loaders: dict[str, _HeldSource]) -> None:
        self._loaders = loaders

    def find_spec(self, name: str, *_: object) -> ModuleSpec | None:
        loader = self._loaders.get(name)
        return spec_from_file_location(name, loader.path, loader=loader) if loader else None


def hold_sources(*packages: str) -> None:
    """Read the modules of these packages that have not been imported yet."""
    loaders = {}
    for package in packages:
        for module in pkgutil.iter_modules(importlib.import_module(package).__path__, f"{package}."):
            spec = None if module.name in sys.modules else find_spec(module.name)
            if spec is not None and isinstance(spec.loader, SourceFileLoader):
                loaders[module.name] = _HeldSource(module.name, spec.loader.path)
    sys.meta_path.insert(0, _Finder(loaders))

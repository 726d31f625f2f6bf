"""A contract for import-linter, whose own look for circles passes over a package's `__init__.py`."""

from grimp import ImportGraph
from importlinter import Contract, ContractCheck, output


class NoCircleThroughPackages(Contract):
    def check(self, graph: ImportGraph, verbose: bool) -> ContractCheck:
        circles = [
            " -> ".join((package, *chain))
            for package in sorted(filter(graph.find_children, graph.modules))
            for imported in sorted(graph.find_modules_directly_imported_by(package))
            if (chain := graph.find_shortest_chain(imported, package))
        ]
        return ContractCheck(kept=not circles, metadata={"circles": circles})

    def render_broken_contract(self, check: ContractCheck) -> None:
        for circle in check.metadata["circles"]:
            output.print_error(circle)

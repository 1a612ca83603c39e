"""Keeps what gonogo 0.1 offered: its import paths, its single-file studies, and the facts that its records lack.

Nothing new should use these names. `import gonogo` loads this module, so it imports nothing slow.
"""

import sys
from collections.abc import Callable
from importlib import import_module
from importlib.machinery import ModuleSpec
from types import ModuleType
from typing import Any

MOVED_MODULES = {
    **{f"report.{name}": f"compat.{name}" for name in ("exhibits", "figure", "memory", "multigrid", "plots")},
    **{f"report.{name}": f"compat.{name}" for name in ("memory_findings", "solvers", "tables", "words")},
    "report.own_code": "report.decisions",
    "harness.nvbench": "studies.memory.nvbench",
    "harness.timeline": "studies.chaining.timeline",
    "studies.parameters": "compat.parameters",
    "studies.block_reference": "studies.memory.reference",
    "studies.domains": "studies.vcycle.domains",
    "studies.memory_exhibits": "studies.memory.exhibits",
    "studies.solve_exhibits": "studies.solvers.exhibits",
    "studies.vcycle_exhibits": "studies.vcycle.exhibits",
    "studies.peers.fft": "studies.fft.peers",
    "studies.peers.scale": "studies.memory.peers",
    **{f"studies.peers.{name}": f"studies.vcycle.{name}" for name in ("sparse", "stepwise", "workers")},
}
# Names that have left a module which is still there. They are now in compat/names.py.
_MOVED_NAMES = {
    "gonogo.results.run": ("with_params",),
    "gonogo.studies": ("STUDIES", "module"),
    "gonogo.studies.checks": ("insist",),
}


class _MovedModules:
    """Python asks this finder last, so only for a module that has no file."""

    @classmethod
    def find_spec(cls, name: str, path: object = None, target: object = None) -> ModuleSpec | None:
        package, _, inner = name.partition(".")
        return ModuleSpec(name, cls) if package == "gonogo" and inner in MOVED_MODULES else None  # type: ignore[arg-type]

    @staticmethod
    def create_module(spec: ModuleSpec) -> None:
        return None

    @staticmethod
    def exec_module(module: ModuleType) -> None:
        sys.modules[module.__name__] = import_module(f"gonogo.{MOVED_MODULES[module.__name__.partition('.')[2]]}")


def install() -> None:
    sys.meta_path.append(_MovedModules)


def released_names(module: str) -> Callable[[str], Any]:
    """A `__getattr__` for a module that has lost some of its names."""

    def lookup(name: str) -> Any:
        if name not in _MOVED_NAMES[module]:
            raise AttributeError(f"module {module!r} has no attribute {name!r}")
        return getattr(import_module("gonogo.compat.names"), name)

    return lookup

"""Compiles the kernels of a .cu file through NVRTC, on first use."""

from collections.abc import Iterable
from functools import cached_property
from pathlib import Path
from typing import Any

from gonogo.gpu.device import cp

OPTIONS = ("--std=c++17",)


class Kernels:
    """The named kernels of one source file, compiled together. CuPy keeps the machine code on disk."""

    def __init__(self, path: Path, names: Iterable[str]) -> None:
        self.path = path
        self.names = tuple(names)
        self._loaded: dict[str, Any] = {}

    @property
    def source(self) -> str:
        prelude = Path(__file__).with_name("launch.cuh").read_text(encoding="utf-8")
        return f'{prelude}#line 1 "{self.path.name}"\n{self.path.read_text(encoding="utf-8")}'

    @cached_property
    def _module(self) -> Any:
        return cp.RawModule(code=self.source, options=OPTIONS, name_expressions=self.names)

    def __getitem__(self, name: str) -> Any:
        if name not in self._loaded:
            self._loaded[name] = self._module.get_function(name)
        return self._loaded[name]


def blocks(count: int, per_block: int) -> int:
    """How many blocks cover `count` items."""
    return -(-count // per_block)

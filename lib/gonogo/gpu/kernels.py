"""Compiles the kernels of a .cu file through NVRTC, on first use."""

from collections.abc import Iterable
from pathlib import Path
from typing import Any

from gonogo.gpu.device import cp

OPTIONS = ("--std=c++17",)
C_TYPES = {  # by NumPy's `dtype.char`
    "I": "unsigned",
    "L": "unsigned long long",
    "f": "float",
    "d": "double",
    "F": "Complex<float>",
    "D": "Complex<double>",
}
_SHARED_HEADERS = [Path(__file__).with_name(name) for name in ("launch.cuh", "complex.cuh")]


class Kernels:
    """The named kernels of one source file. CuPy caches the machine code on disk.

    They are compiled together, or with `singly` each when it is first used. `headers` are in the file's folder.
    """

    def __init__(self, path: Path, names: Iterable[str], *, headers: Iterable[str] = (), singly: bool = False) -> None:
        self.path = path
        self.names = tuple(names)
        self._parts = [*_SHARED_HEADERS, *map(path.with_name, headers), path]
        self._singly = singly
        self._loaded: dict[str, Any] = {}

    @property
    def source(self) -> str:
        return "".join(f'#line 1 "{part.name}"\n{part.read_text(encoding="utf-8")}' for part in self._parts)

    def __getitem__(self, name: str) -> Any:
        if name not in self._loaded and name in self.names:
            names = (name,) if self._singly else self.names
            module = cp.RawModule(code=self.source, options=OPTIONS, name_expressions=names)
            for each in names:  # if two threads compile, the first's stays: a graph may already use it
                self._loaded.setdefault(each, module.get_function(each))
        return self._loaded[name]

    def instance(self, name: str) -> Any:
        """Any instance of the file's templates, compiled by itself."""
        if name not in self._loaded:
            module = cp.RawModule(code=self.source, options=OPTIONS, name_expressions=[name])
            self._loaded.setdefault(name, module.get_function(name))
        return self._loaded[name]


def blocks(count: int, per_block: int) -> int:
    """How many blocks cover `count` items."""
    return -(-count // per_block)

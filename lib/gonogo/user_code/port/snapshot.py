"""Copies a call, with all that it can reach, into a folder: arguments, `self`, globals, closures and code.

It is a pickle that leaves open which library its arrays and NumPy's names belong to; `replay.py` fills those in. This
module runs inside the user's program, so it must not import NumPy: a script may set thread counts before it does.
"""

import contextlib
import copyreg
import functools
import io
import marshal
import math
import sys
from collections.abc import Callable, Iterator, Mapping
from importlib.util import find_spec, module_from_spec, spec_from_file_location
from pathlib import Path
from types import CellType, CodeType, FunctionType, ModuleType
from typing import Any, NamedTuple

from gonogo.user_code.port import sources

CALL, ARRAYS = "call", "arrays"  # the folder's files, beside one for each large buffer
SPARSE_PARTS = {
    "csr": ("data", "indices", "indptr"),
    "csc": ("data", "indices", "indptr"),
    "coo": ("data", "row", "col"),
    "dia": ("data", "offsets"),
}
TWINNED = "numpy", "scipy"
# Python raises no audit event for what these do to files, processes or the network.
UNGUARDED = frozenset(
    {
        *("adios2", "cffi", "ctypes", "cv2", "duckdb", "h5py", "joblib", "mpi4py", "multiprocessing", "netCDF4"),
        *("osgeo", "polars", "psycopg2", "pyarrow", "rasterio", "tables", "vtk", "xarray", "zmq"),
    }
)
_ALIGNMENT, _LARGE_BYTES, _COMPARED_BYTES = 256, 2**24, 2**18
Variants = Callable[[CodeType], tuple[CodeType, CodeType]]
"""From a function's code to that code as written, and with ticks."""


class Call(NamedTuple):
    function: Callable[..., Any]
    arguments: tuple
    keywords: Mapping[str, Any]


class Refused(Exception):
    """The call cannot be copied. The message completes "Not tried: …"."""


class TooLarge(Refused):
    pass


class Placed(NamedTuple):
    """Where an array lies in one of the stored buffers. Arrays that shared memory share a buffer."""

    buffer: int
    offset: int
    shape: tuple[int, ...]
    strides: tuple[int, ...]
    dtype: str


def _private_cloudpickle() -> Any:
    """Numba's copy, without the import of Numba, and with registries that no user's code shares."""
    numba = find_spec("numba")
    assert numba and numba.origin
    spec = spec_from_file_location("gonogo_cloudpickle", Path(numba.origin).with_name("cloudpickle") / "__init__.py")
    assert spec and spec.loader
    sys.modules[spec.name] = module = module_from_spec(spec)
    spec.loader.exec_module(module)
    return module


cloudpickle = _private_cloudpickle()


def restore(kind: str, *parts: Any) -> Any:
    """Stands in the pickle for the loader's method `kind`."""
    raise TypeError("A snapshot is loaded by gonogo.user_code.port.replay")


def fill_function(function: FunctionType, state: tuple) -> None:
    function.__qualname__, function.__defaults__, function.__kwdefaults__, function.__dict__, reads = state
    for module, name, value in reads:
        vars(module)[name] = value


def fill_cell(cell: CellType, contents: tuple) -> None:
    (cell.cell_contents,) = contents


def library_of(value: object) -> str:
    """The top-level package of a module, or the one that defined a class, a function, or another value's class."""
    name = value.__name__ if isinstance(value, ModuleType) else _owner(value).__module__
    return str(name).partition(".")[0]


def _owner(value: object) -> Any:
    return value if isinstance(value, type | FunctionType) else type(value)


def is_users_object(value: object) -> bool:
    return sources.is_users_module(sys.modules.get(_owner(value).__module__))


def public_modules() -> list[str]:
    """NumPy's and SciPy's that are imported, the shortest name first."""
    names = (name for name in list(sys.modules) if name.startswith(TWINNED) and name.partition(".")[0] in TWINNED)
    return sorted((name for name in names if "._" not in name), key=lambda name: (name.count("."), name))


@functools.lru_cache(1)
def _public_names(modules: tuple[str, ...]) -> dict[int, str]:
    """By id, what those modules offer. A function's own `__module__` is often private, or missing."""
    names: dict[int, str] = {}
    for module in modules:
        for name, value in list(vars(sys.modules[module]).items()):
            foreign = isinstance(value, type | FunctionType) and library_of(value) not in TWINNED
            if not (name.startswith("_") or foreign or isinstance(value, ModuleType)) and (
                callable(value) or library_of(value) in TWINNED
            ):
                names.setdefault(id(value), f"{module}.{name}")
    return names


class _Globals(NamedTuple):
    """Stands for the module that has these globals."""

    key: int
    name: str


class _Bounded(io.BytesIO):
    def __init__(self, most: float) -> None:
        super().__init__()
        self._most = most

    def write(self, content: Any) -> int:
        if self.tell() + memoryview(content).nbytes > self._most:
            raise TooLarge("what it reads is too large to copy")
        return super().write(content)


class _Pickler(cloudpickle.Pickler):  # type: ignore[name-defined]
    """Another library's object is `opaque`: it goes in a pickle of its own, and stays on the host with its arrays."""

    def __init__(self, arrays: list, variants: Variants, most: float, opaque: object = None) -> None:
        super().__init__(file := _Bounded(most), protocol=5)
        self.file, self._arrays, self._variants, self._most, self._opaque = file, arrays, variants, most, opaque
        self._twinned = {} if opaque is not None else _public_names(tuple(public_modules()))

    def reducer_override(self, value: Any) -> Any:
        numpy, kind = sys.modules.get("numpy"), type(value)
        if numpy and kind is numpy.memmap and value.flags.writeable:
            raise Refused("it holds a file that is mapped for writing")
        if numpy and kind in (numpy.ndarray, numpy.memmap) and value.dtype.kind in "biufc":
            self._arrays.append(value)
            return restore, ("array", len(self._arrays) - 1)
        if kind is _Globals:
            return restore, ("module", *value)
        if sources.is_users_module(value):
            return restore, ("module", id(vars(value)), value.__name__)
        if kind is FunctionType and (value.__module__ == "__main__" or sources.is_users(value.__code__.co_filename)):
            return (restore, ("finalizer",)) if value.__name__ == "__del__" else self._function(value)
        if kind is CellType:
            with contextlib.suppress(ValueError):  # it is empty
                return restore, ("cell",), (value.cell_contents,), None, None, fill_cell
            return restore, ("cell",)
        if kind is type(_public_names):
            return restore, ("cached", value.__wrapped__, value.cache_parameters())
        if name := self._twinned.get(id(value)):
            return restore, ("twin", name)
        return self._of_library(value, library_of(value))

    def _of_library(self, value: Any, library: str) -> Any:
        kind = type(value)
        if library in UNGUARDED:
            return restore, ("absent", f"it uses {library}, whose work on files or processes cannot be watched")
        if library == "numba" and kind.__name__.endswith(("Dispatcher", "UFunc")):
            return restore, ("absent", f"{value.__name__} is compiled by Numba, and has no GPU twin")
        if isinstance(value, io.IOBase) and not isinstance(value, io.StringIO | io.BytesIO):
            if value is sys.stdout or value is sys.stderr:
                return restore, ("output",)
            if not value.closed and value.writable():
                raise Refused("it holds a file that is open for writing")
            return restore, ("absent", "it uses an open file")
        if isinstance(value, type) and is_users_object(value):
            cloudpickle.register_pickle_by_value(sys.modules[value.__module__])
        if isinstance(value, ModuleType) and library in TWINNED and self._opaque is None:
            return restore, ("twin", value.__name__)
        if isinstance(value, type | FunctionType | ModuleType):
            return super().reducer_override(value)
        if self._opaque is None and (reduced := self._twinned_object(value, library)):
            return reduced
        if kind in self.dispatch_table or kind in copyreg.dispatch_table:  # type: ignore[attr-defined]
            return NotImplemented
        try:
            return value.__reduce_ex__(4)
        except Exception:
            return restore, ("absent", f"it uses a {kind.__name__}, which cannot be copied")

    def _twinned_object(self, value: Any, library: str) -> tuple | None:
        kind = type(value).__name__
        if library == "numpy" and kind in ("Generator", "RandomState"):
            return restore, ("generator", self._apart(value))
        if library == "scipy" and kind.endswith(("_matrix", "_array")) and value.format in SPARSE_PARTS:
            parts = [getattr(value, part) for part in SPARSE_PARTS[value.format]]
            return restore, ("sparse", kind, value.shape, *parts)
        if library in sys.stdlib_module_names or library == "gonogo" or is_users_object(value):
            return None
        scalar = library == "numpy" and isinstance(value, sys.modules["numpy"].generic | sys.modules["numpy"].dtype)
        return None if scalar else (restore, ("opaque", self._apart(value)))

    def _apart(self, value: object) -> bytes:
        (inner := _Pickler(self._arrays, self._variants, self._most, value)).dump(value)
        return inner.file.getvalue()

    def _function(self, function: FunctionType) -> tuple:
        codes, scope = self._variants(function.__code__), function.__globals__
        names = sorted({name for code in sources.nested(codes[0]) for name in code.co_names})
        home = _Globals(id(scope), scope.get("__name__", "__main__"))
        state = function.__qualname__, function.__defaults__, function.__kwdefaults__, vars(function)
        parts = "function", tuple(map(marshal.dumps, codes)), home, function.__closure__
        return restore, parts, (*state, list(_reads(home, scope, names, {id(scope)}))), None, None, fill_function


def _reads(home: object, scope: dict[str, Any], names: list[str], seen: set[int]) -> Iterator[tuple]:
    """The globals that have one of these names, and the like attributes of the user's modules that they lead to."""
    for name in names:
        if name in scope:
            yield home, name, scope[name]
        module = scope.get(name, sys.modules.get(name))
        if sources.is_users_module(module) and id(vars(module)) not in seen:
            yield from _reads(module, vars(module), names, seen | {id(vars(module))})


def _as_written(code: CodeType) -> tuple[CodeType, CodeType]:
    return code, sources.ticking(code)


class Snapshot:
    """Making one is quick and tells its `size` in bytes. The arrays must not change until `write` has copied them."""

    def __init__(
        self, call: Call, most_bytes: float, variants: Variants = _as_written, most_pickled: float = math.inf
    ) -> None:
        arrays: list[Any] = []
        pickler = _Pickler(arrays, variants, min(most_bytes, most_pickled))
        try:
            pickler.dump(call)
        except Refused:
            raise
        except Exception as error:
            raise Refused(f"what it reads cannot be copied ({type(error).__name__}: {error})") from None
        self._pickle, self._buffers, self._placed = pickler.file.getvalue(), *_buffers(arrays)
        self.size = len(self._pickle) + sum(buffer.nbytes for buffer in self._buffers)
        if self.size > most_bytes:
            raise TooLarge(f"what it reads is too large to copy ({self.size:,} bytes)")

    def write(self, folder: Path, written: dict[tuple[int, int], Path] | None = None) -> None:
        """`written` has the files of earlier snapshots' large buffers, by address and size, and gains this one's."""
        folder.mkdir()
        spans, written = [], {} if written is None else written
        with (folder / ARRAYS).open("wb") as file:
            for number, buffer in enumerate(self._buffers):
                content = buffer.ravel().view("u1")
                if content.nbytes >= _LARGE_BYTES:
                    key, path = (buffer.ctypes.data, content.nbytes), folder / str(number)
                    _link_or_write(content, path, written.get(key))
                    written[key] = path
                    spans.append((path.name, 0, content.nbytes))
                else:
                    file.seek(-file.tell() % _ALIGNMENT, io.SEEK_CUR)
                    spans.append((ARRAYS, file.tell(), content.nbytes))
                    file.write(content.data)
        (folder / CALL).write_bytes(marshal.dumps((spans, list(map(tuple, self._placed)), self._pickle)))


def mapped(path: Path) -> Any:
    """The file's bytes, as an array that cannot be written to."""
    import numpy as np

    return np.asarray(np.memmap(path, np.uint8, "r")) if path.stat().st_size else np.empty(0, np.uint8)


def _link_or_write(content: Any, path: Path, earlier: Path | None) -> None:
    """Nested regions often read one array. To compare it with its earlier copy is quicker, and takes no room."""
    if earlier:
        with contextlib.suppress(OSError):  # that snapshot has been dropped, or the file system has no links
            stored = mapped(earlier)
            parts = (slice(start, start + _COMPARED_BYTES) for start in range(0, len(content), _COMPARED_BYTES))
            if all((stored[part] == content[part]).all() for part in parts):
                path.hardlink_to(earlier)
                return
    path.write_bytes(content.data)


def _buffers(arrays: list[Any]) -> tuple[list[Any], list[Placed]]:
    """What to store, and each array's place in that. One that overlaps no other is stored without its gaps."""
    if not arrays:
        return [], []
    import numpy as np

    groups: list[tuple[list[int], list[int]]] = []  # bounds in memory, and the arrays within them
    for (low, high), index in sorted((np.lib.array_utils.byte_bounds(x), k) for k, x in enumerate(arrays)):
        if groups and low < groups[-1][0][1] and arrays[index].size and arrays[groups[-1][1][0]].size:
            groups[-1][0][1] = max(groups[-1][0][1], high)
            groups[-1][1].append(index)
        else:
            groups.append(([low, high], [index]))

    buffers, placed = [], {}
    for number, ((low, high), members) in enumerate(groups):
        first = arrays[members[0]]
        if len(members) == 1 and not (first.flags.forc and first.size) and first.nbytes <= max(high - low, 0):
            strides = tuple(int(first.itemsize * np.prod(first.shape[axis + 1 :])) for axis in range(first.ndim))
            buffers.append(first)
            placed[members[0]] = Placed(number, 0, first.shape, strides, first.dtype.str)
            continue
        interface = {"data": (low, True), "shape": (high - low,), "typestr": "|u1", "version": 3}
        buffers.append(np.asarray(_Memory(interface, [arrays[index] for index in members])))
        for index in members:
            array = arrays[index]
            placed[index] = Placed(number, array.ctypes.data - low, array.shape, array.strides, array.dtype.str)
    return buffers, [placed[index] for index in range(len(arrays))]


class _Memory:
    def __init__(self, interface: dict[str, Any], owners: list[Any]) -> None:
        self.__array_interface__, self._owners = interface, owners

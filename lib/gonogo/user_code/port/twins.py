"""What stands in NumPy's and SciPy's place when a snapshot is loaded: themselves, or CuPy."""

import contextlib
import pkgutil
from collections.abc import Callable
from importlib import import_module
from types import ModuleType
from typing import Any, NoReturn

import numpy as np

from gonogo.gpu.device import cp
from gonogo.user_code.port.snapshot import Placed, library_of

# These never touch an array's values, so a port keeps NumPy's.
_STAY = {
    *("dtype", "finfo", "iinfo", "errstate", "seterr", "set_printoptions", "printoptions", "ndindex", "isscalar"),
    *("s_", "index_exp", "SeedSequence", "PCG64", "MT19937", "Philox", "SFC64", "next_fast_len", "set_workers"),
}
_SCIPY_ONLY = "check_finite", "overwrite_a", "overwrite_b", "assume_a", "lapack_driver", "driver"
_AS_NUMPYS = "solve", "inv", "det", "norm", "svd", "qr", "eigh", "eigvalsh", "pinv"
_SUBMODULES = {
    "numpy": ("", ".fft", ".linalg", ".random", ".lib", ".lib.stride_tricks", ".polynomial.polynomial", ".testing"),
    "scipy": (
        *(".fft", ".fftpack", ".interpolate", ".linalg", ".ndimage", ".signal", ".signal.windows", ".sparse"),
        *(".sparse.csgraph", ".sparse.linalg", ".spatial", ".spatial.distance", ".special", ".stats"),
    ),
}


class Untried(BaseException):
    """Ends a trial, even in code that catches `Exception`. The message completes "Not tried: …"."""


class Absent:
    """Stands for what a trial cannot have. That matters only if the code uses it."""

    def __init__(self, reason: str) -> None:
        self._reason = reason

    def _refuse(self, *_: object, **__: object) -> NoReturn:
        raise Untried(self._reason)

    __call__ = __getattr__ = __getitem__ = __iter__ = __next__ = __enter__ = __exit__ = _refuse


def no_twin(name: str) -> Absent:
    return Absent(f"{name} has no GPU twin")


def resolve(name: str) -> Any:
    """NumPy's or SciPy's object of this dotted name."""
    return pkgutil.resolve_name(name)


class Host:
    """NumPy and SciPy as they are. The other libraries override this."""

    def buffer(self, stored: np.ndarray, number: int) -> Any:
        """A copy of some bytes."""
        return np.array(stored)

    def view(self, buffer: Any, placed: Placed) -> Any:
        return np.ndarray(placed.shape, placed.dtype, buffer, placed.offset, placed.strides)

    def twin(self, name: str) -> Any:
        return resolve(name)

    def generator(self, rng: Any) -> Any:
        return rng

    def sparse(self, kind: str, shape: tuple[int, ...], data: Any, *indices: Any) -> Any:
        parts = (data, indices) if kind.startswith("coo") else (data, *indices)
        return self.twin(f"scipy.sparse.{kind}")(parts, shape=shape)

    def own(self, value: Any) -> Any:
        """The NumPy, SciPy or CuPy object that a value of this library stands for."""
        return value

    def wait(self) -> None:
        """Until the work that was queued is done."""


class Port(Host):
    """A library that has `function` for some of NumPy's and SciPy's names."""

    def __init__(self) -> None:
        self._twins: dict[str, Any] = {}

    def function(self, name: str, original: Any) -> Any:
        raise NotImplementedError

    def twin(self, name: str) -> Any:
        if name not in self._twins:
            self._twins[name] = self._find(name, resolve(name))
        return self._twins[name]

    def _find(self, name: str, original: Any) -> Any:
        if isinstance(original, ModuleType):
            return _TwinModule(name, self.twin)
        is_type = isinstance(original, type) and issubclass(original, np.generic | BaseException)
        constant = not callable(original) and library_of(original) == "builtins"
        stays = name.rpartition(".")[2] in _STAY or name.startswith(("scipy.constants", "numpy.typing"))
        return (
            original
            if is_type or constant or stays or isinstance(original, np.generic)
            else self.function(name, original)
        )


class _TwinModule(ModuleType):
    def __init__(self, name: str, twin: Callable[[str], Any]) -> None:
        super().__init__(name)
        self._twin = twin

    def __getattr__(self, name: str) -> Any:
        setattr(self, name, value := self._twin(f"{self.__name__}.{name}"))
        return value


class CuPy(Port):
    def buffer(self, stored: np.ndarray, number: int) -> Any:
        return cp.asarray(stored)

    def view(self, buffer: Any, placed: Placed) -> Any:
        if not buffer.size:
            return cp.empty(placed.shape, placed.dtype)
        return cp.ndarray(placed.shape, placed.dtype, buffer.data + placed.offset, placed.strides)

    def function(self, name: str, original: Any) -> Any:
        return cupy_twin(name) or no_twin(name)

    def generator(self, rng: Any) -> Any:
        return Generator(rng)

    def wait(self) -> None:
        cp.cuda.runtime.deviceSynchronize()


def cupy_twin(name: str) -> Any:
    """CuPy's object for a dotted name of NumPy's or SciPy's, or None."""
    if name in _ADAPTED:
        return _ADAPTED[name]
    module, _, attribute = name.rpartition(".")
    with contextlib.suppress(ImportError, AttributeError):
        return getattr(import_module(module.replace("numpy", "cupy", 1).replace("scipy", "cupyx.scipy", 1)), attribute)
    return None


def names_with_twins() -> dict[str, str]:
    """By module, the names that this CuPy has twins of, so that a machine without it can tell."""
    modules = [package + inner for package, inners in _SUBMODULES.items() for inner in inners]
    offered = {module: [name for name in dir(resolve(module)) if not name.startswith("_")] for module in modules}
    return {module: " ".join(n for n in names if cupy_twin(f"{module}.{n}")) for module, names in offered.items()}


class Generator:
    """CuPy's `Generator` lacks much of NumPy's, such as `normal` and `choice`, which its `RandomState` has."""

    def __init__(self, seed: Any = None) -> None:
        seed = seed.randint(2**31) if isinstance(seed, np.random.RandomState) else seed
        seed = int(np.random.default_rng(seed).integers(2**31))
        self._new, self._old = cp.random.default_rng(seed), cp.random.RandomState(seed)

    def __getattr__(self, name: str) -> Any:
        return getattr(self._new, name, None) or getattr(self._old, name, None) or no_twin(f"Generator.{name}")

    def choice(self, *arguments: Any, **options: Any) -> Any:
        return _choice(self._old, *arguments, **options)


def _choice(source: Any, a: Any, size: Any = None, replace: bool = True, p: Any = None) -> Any:
    """CuPy's needs a size, and chooses only from one axis."""
    count = a if np.isscalar(a) else len(a)
    chosen = source.choice(count, 1 if size is None else size, replace, p)
    chosen = chosen if np.isscalar(a) else cp.asarray(a)[chosen]
    return chosen[0] if size is None else chosen


def _default_rng(seed: Any = None) -> Generator:
    return seed if isinstance(seed, Generator) else Generator(seed)


def _as_numpys(name: str) -> Callable[..., Any]:
    """CuPy has these only under `numpy.linalg`'s names, which is where a port by hand would turn."""

    def call(*arguments: Any, **options: Any) -> Any:
        options = {key: value for key, value in options.items() if key not in _SCIPY_ONLY}
        if name == "qr":
            options["mode"] = {"full": "complete", "economic": "reduced"}.get(mode := options.get("mode", "full"), mode)
        return getattr(cp.linalg, name)(*arguments, **options)

    return call


def _cholesky(a: Any, lower: bool = False, **_: Any) -> Any:
    return cp.linalg.cholesky(a) if lower else cp.linalg.cholesky(a.T.conj()).T.conj()


def _cho_factor(a: Any, lower: bool = False, **_: Any) -> tuple[Any, bool]:
    return _cholesky(a, lower), lower


def _cho_solve(factor: tuple[Any, bool], b: Any, **_: Any) -> Any:
    (triangle, lower), solve = factor, cupy_twin("scipy.linalg.solve_triangular")
    first, second = ("N", "C") if lower else ("C", "N")
    return solve(triangle, solve(triangle, b, lower=lower, trans=first), lower=lower, trans=second)


_ADAPTED = {
    **{f"numpy.random.{name}": _default_rng for name in ("default_rng", "Generator")},
    **{f"scipy.linalg.{name}": _as_numpys(name) for name in _AS_NUMPYS},
    "numpy.random.choice": lambda *arguments, **options: _choice(cp.random, *arguments, **options),
    "scipy.linalg.cholesky": _cholesky,
    "scipy.linalg.cho_factor": _cho_factor,
    "scipy.linalg.cho_solve": _cho_solve,
}

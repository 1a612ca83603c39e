"""The kinds of array operation that the model tells apart. The machine study times one of each at several sizes."""

import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from gonogo.gpu.device import cp
from gonogo.user_code.port.twins import cupy_twin


def _arrays(values: Sequence[Any]) -> list[Any]:
    parts = (part for value in values for part in (value if isinstance(value, tuple | list) else [value]))
    return [part for part in parts if hasattr(part, "nbytes") or hasattr(part, "nnz")]


def _bytes(operands: Sequence[Any], result: Any) -> float:
    """A sparse matrix has a value and an index for each entry."""
    return sum(getattr(x, "nbytes", 0) or 12 * getattr(x, "nnz", 0) for x in _arrays([*operands, result]))


def _results(_: Sequence[Any], result: Any) -> float:
    return sum(x.size for x in _arrays([result]))


def _gathered(_: Sequence[Any], result: Any) -> float:
    return _bytes([], result)


def _scattered(operands: Sequence[Any], _: Any) -> float:
    return _bytes(operands[1:], None)


def _product(operands: Sequence[Any], result: Any) -> float:
    """Flops. For (m, k) by (k, n), the product of the three sizes is (m n k)²; a batch's axis counts once too."""
    first, second = _arrays(operands)[:2]
    inner = first.shape[-1] if result.ndim > 2 else math.sqrt(first.size * second.size / max(result.size, 1))
    return (8 if result.dtype.kind == "c" else 2) * result.size * inner


def _cubic(operands: Sequence[Any], _: Any) -> float:
    matrix = _arrays(operands)[0]
    return matrix.size * min(matrix.shape[-2:], default=1)


def _solved(operands: Sequence[Any], _: Any) -> float:
    matrix, *_, b = _arrays(operands)
    return b.size * matrix.shape[-1]


def _pairs(operands: Sequence[Any], result: Any) -> float:
    """Of a value of the result and one of the filter, or of two points' coordinates."""
    return result.size * min(x.shape[-1] if len(operands) > 1 and x.ndim == 1 else x.size for x in _arrays(operands))


def _vector(n: int) -> tuple:
    return (cp.random.random(n),)


def _square(n: int, dtype: str = "d") -> tuple:
    return (cp.random.random((n, n)).astype(dtype),)


def _positive(n: int) -> tuple:
    (a,) = _square(n)
    return (a + a.T + 2 * n * cp.eye(n),)


def _indexed(n: int) -> tuple:
    return cp.random.random(n), cp.random.randint(0, n, n)


def _laplacian(n: int) -> tuple:
    side = math.isqrt(n)
    diagonals = [cp.full(n - abs(k), 4.1 if k == 0 else -1.0) for k in (-side, -1, 0, 1, side)]
    return cupy_twin("scipy.sparse.diags")(diagonals, [-side, -1, 0, 1, side], format="csr"), *_vector(n)


def _scipy(name: str, *arguments: Any, **options: Any) -> Callable[..., Any]:
    return lambda *operands: cupy_twin(f"scipy.{name}")(*operands, *arguments, **options)


ITERATIONS = 10
_FLOAT32, _FLOAT64 = "gpu_float32_gflops", "gpu_float64_gflops"
_LENGTHS, _SIDES = (64, 2**16, 2**20, 2**24), (8, 256, 1024, 4096)
_ORDERS, _SLOW_ORDERS = (8, 128, 1024, 4096), (8, 128, 512, 1536)


class Kind(NamedTuple):
    """`call(*make(n))` is an example, for each of `sizes`. Its time is taken to follow `work`."""

    call: Callable[..., Any]
    names: str = ""  # of the functions and methods of this kind
    make: Callable[[int], tuple] = _vector
    sizes: tuple[int, ...] = _LENGTHS
    work: Callable[[Sequence[Any], Any], float] = _bytes
    ceiling: str = "gpu_memory_gbs"  # on another card, its time at large sizes follows this


def _dense(call: Callable[..., Any], names: str, sizes: tuple[int, ...] = _ORDERS) -> Kind:
    return Kind(call, names, _positive, sizes, _cubic, _FLOAT64)


KINDS = {
    "view": Kind(lambda x: x[1:], "empty empty_like seed default_rng RandomState", sizes=_LENGTHS[:1]),
    "wait": Kind(lambda x: x.get(), "tolist", sizes=_LENGTHS[:3]),
    "upload": Kind(lambda x: cp.asarray(x), "load loadtxt", lambda n: (_vector(n)[0].get(),), _LENGTHS[:3]),
    "elementwise": Kind(
        lambda x: x * 2.0,
        "copy astype fill zeros ones full zeros_like ones_like full_like arange where clip ascontiguousarray flatten "
        "array asarray round ravel reshape",
    ),
    "strided": Kind(lambda a: a[1:, 1:] + a[:-1, 0, None], "outer tile repeat meshgrid kron", _square, _SIDES),
    "power": Kind(lambda x: x**1.5, "pow ipow power"),
    "reduce": Kind(lambda x: x.sum(), "sum prod max min amax amin mean argmax argmin any all count_nonzero nansum"),
    "reduce rows": Kind(lambda a: a.sum(1), "", _square, _SIDES),
    "reduce columns": Kind(lambda a: a.sum(0), "", _square, _SIDES),
    "reduce short rows": Kind(lambda a: a.sum(1), "", lambda n: (_vector(n)[0].reshape(-1, 4),), work=_results),
    "deviation": Kind(lambda x: x.std(), "std var nanstd nanmean", sizes=_LENGTHS[:3]),
    "norm": Kind(lambda x: cp.linalg.norm(x), "norm average trapezoid"),
    "compare": Kind(lambda x: bool(cp.allclose(x, x)), "allclose array_equal"),
    "roll": Kind(lambda a: cp.roll(a, 1, 1), "roll", _square, _SIDES),
    "join": Kind(lambda x: cp.concatenate([x, x]), "concatenate stack vstack hstack column_stack append r_ c_"),
    "pad": Kind(lambda a: cp.pad(a, 1), "pad gradient", _square, _SIDES),
    "scan": Kind(lambda x: x.cumsum(), "cumsum cumprod accumulate"),
    "sort": Kind(lambda x: cp.sort(x), "sort argsort lexsort unique median percentile quantile partition argpartition"),
    "search": Kind(lambda x: cp.searchsorted(cp.linspace(0, 1, 999), x), "searchsorted digitize interp"),
    "gather": Kind(lambda x, k: x[k], "take take_along_axis", _indexed, work=_gathered),
    "scatter": Kind(lambda x, k: cp.add.at(x, k, 1.0), "at put", _indexed, work=_scattered),
    "mask": Kind(lambda x, m: x[m], "nonzero flatnonzero argwhere", lambda n: (x := _vector(n)[0], x < 0.5)),
    "count": Kind(lambda _, k: cp.bincount(k), "bincount histogram histogram2d", _indexed),
    "random": Kind(lambda n: cp.random.standard_normal(n), "", lambda n: (n,)),
    "fft": Kind(
        lambda x: cp.fft.fft(x),
        "fft ifft rfft irfft dct idct dst idst",
        lambda n: (_vector(n)[0].astype("D").reshape(-1, min(n, 4096)),),
    ),
    "fftn": Kind(
        lambda a: cp.fft.rfft2(a), "fft2 ifft2 rfft2 irfft2 fftn ifftn rfftn irfftn dctn idctn", _square, _SIDES
    ),
    "dot": Kind(lambda x: x @ x, "vdot"),
    "matrix by vector": Kind(lambda a, x: a @ x, "", lambda n: _square(n) + _vector(n), _SIDES),
    "product float32": Kind(lambda a, b: a @ b, "", lambda n: 2 * _square(n, "f"), _SIDES, _product, _FLOAT32),
    "product float64": Kind(lambda a, b: a @ b, "", lambda n: 2 * _square(n), _SIDES, _product, _FLOAT64),
    "einsum": Kind(lambda a: cp.einsum("ij,ij->i", a, a), "einsum cross", _square, _SIDES),
    "cholesky": _dense(lambda a: cp.linalg.cholesky(a), "cholesky cho_factor"),
    "lu": _dense(lambda a: cp.linalg.solve(a, a[0]), "solve lu_factor lu det slogdet"),
    "inverse": _dense(lambda a: cp.linalg.inv(a), "inv"),
    "qr": _dense(lambda a: cp.linalg.qr(a), "qr expm", _SLOW_ORDERS),
    "eigh": _dense(lambda a: cp.linalg.eigh(a), "eigh eigvalsh", _SLOW_ORDERS),
    "svd": _dense(lambda a: cp.linalg.svd(a), "svd pinv lstsq cond matrix_rank polyfit eig eigvals", _SLOW_ORDERS),
    "stack of matrices": Kind(
        lambda a: cp.linalg.inv(a), "", lambda n: (_vector(n)[0].reshape(-1, 8, 8) + 8 * cp.eye(8),)
    ),
    "substitution": Kind(
        _scipy("linalg.solve_triangular"),
        "solve_triangular cho_solve lu_solve",
        lambda n: _positive(n) + _vector(n),
        _ORDERS,
    ),
    "sparse product": Kind(lambda a, x: a @ x, "", _laplacian, (64, 2**16, 2**21)),
    "sparse iteration": Kind(
        _scipy("sparse.linalg.cg", maxiter=ITERATIONS, rtol=1e-30), "cg cgs minres bicgstab", _laplacian, (64, 2**21)
    ),
    "filter": Kind(_scipy("ndimage.gaussian_filter", 2.0), "", _square, _SIDES),
    "convolution": Kind(
        _scipy("signal.fftconvolve"), "fftconvolve oaconvolve", lambda n: _vector(n) + _vector(33), _LENGTHS[:3]
    ),
    "correlation": Kind(
        _scipy("ndimage.correlate"),
        "convolve correlate convolve2d correlate2d",
        lambda n: _square(n) + _square(5),
        _SIDES,
        _pairs,
    ),
    "other": Kind(lambda x: cp.diff(x, prepend=0.0)),
}
QUICK = "view", "wait", "elementwise", "reduce"
_BY_NAME = {name: kind for kind, entry in KINDS.items() for name in entry.names.split()}
_PRODUCTS = "matmul", "imatmul", "dot", "tensordot", "inner"
_THIN, _SHORT = 8, 32
SIGN_FREE = "qr", "eig", "eigh", "eigsh", "svd", "svds"  # their vectors may come with either sign


def kind_of(name: str, is_elementwise: bool, operands: Sequence[Any], result: Any) -> str | None:
    """For an operation that is no view, on NumPy's values. None is for SciPy's work that no kind is like."""
    package, short, arrays = name.partition(".")[0], name.rpartition(".")[2], _arrays(operands)
    kind = _BY_NAME.get(short)
    if ".random." in name and kind != "view":
        return "sort" if short in ("permutation", "shuffle") else "random"
    if hasattr(result, "nnz"):  # CuPy sorts the entries to build or convert a sparse matrix
        return "sort"
    if any(hasattr(x, "nnz") for x in arrays) and kind != "sparse iteration":
        return None if ".linalg." in name else "sparse product"
    if short in _PRODUCTS or (short == "einsum" and len(arrays) == 2 and _contracts(arrays, result)):
        return _product_kind(arrays, result)
    if kind == "reduce" or short == "reduce":
        return _reduction_kind(arrays[0], result) if arrays else "upload"
    if kind in ("elementwise", None) and (kind or is_elementwise):
        shapes = {x.shape for x in arrays if x.size > 1}
        return "strided" if len(shapes) > 1 or not all(x.flags.c_contiguous for x in arrays) else "elementwise"
    if kind and KINDS[kind].work is _cubic:
        return "stack of matrices" if arrays[0].ndim > 2 else kind
    if kind == "substitution" and arrays[-1].size > _THIN * arrays[0].shape[-1]:
        return "product float64"
    return kind or ("other" if package != "scipy" else "filter" if ".ndimage." in name else None)


def work_of(kind: str, name: str, operands: Sequence[Any], result: Any) -> float:
    by_products = kind == "product float64" and _BY_NAME.get(name.rpartition(".")[2]) == "substitution"
    return 4 * _solved(operands, result) if by_products else KINDS[kind].work(operands, result)


def _contracts(arrays: list[Any], result: Any) -> bool:
    return bool(result.ndim) and _product(arrays, result) > 4 * _THIN * sum(x.size for x in (*arrays, result))


def _product_kind(arrays: list[Any], result: Any) -> str:
    if len(arrays) < 2 or not result.ndim:
        return "dot"
    if _product(arrays, result) < 2 * _THIN * max(x.size for x in (*arrays, result)):
        return "matrix by vector"
    return "product float32" if result.dtype.char in "efF" else "product float64"


def _reduction_kind(array: Any, result: Any) -> str:
    if result.size <= 1:
        return "reduce"
    if array.size // result.size < _SHORT:
        return "reduce short rows" if array.size // result.size == array.shape[-1] else "strided"
    return "reduce rows" if array.size // result.size == array.shape[-1] else "reduce columns"

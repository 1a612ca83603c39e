"""Each operation on the list against NumPy, on ties, NaN, infinities, overflow, subnormals, and empty or strided input.

In the expressions, a and b are 12 × 12, v and w are vectors, i holds indices, m is a mask, and s is positive definite.
"""

from itertools import product

import numpy as np
import pytest
import scipy
import scipy.fftpack
import scipy.sparse.linalg

from gonogo.offload import execution, operations
from gonogo.offload.operations import ufuncs
from gonogo.offload.operations.random import GENERATORS
from gonogo.offload.operations.reducing import REDUCIBLE
from tests.offload.running import DEVICES, EVERY_SIZE, assert_same, offloading, only_on_gpu, run

pytestmark = [pytest.mark.slow, pytest.mark.filterwarnings("ignore")]
N = 12
NAMES = {"scipy": scipy, "N": N, "METHODS": list(product(["full", "same", "valid"], ["direct", "fft"]))}
TYPES = "d", "f", "D", "F", "l", "i", "B", "?"
LAYOUTS = {
    "C": lambda x: x,
    "F": lambda x: x.copy("F"),
    "strided": lambda x: np.repeat(np.flip(x, 0), 2, -1)[::-1][..., ::2],
    "empty": lambda x: x[:0],
}


def corners(dtype):
    if dtype.kind == "b":
        return np.arange(N) % 3 == 0
    if dtype.kind in "iu":
        info = np.iinfo(dtype)
        values = [0, 0, 1, -1, 2, -3, 7, -7, info.bits, info.max, info.min, info.max // 2 + 1]
        return np.array(values).astype(dtype)
    info = np.finfo(dtype)
    values = np.array(
        [0, -0.0, 1, -1, 2.5, -0.5, 7, np.nan, np.inf, -np.inf, info.max, info.smallest_normal / 8], dtype
    )
    if dtype.kind == "c":
        values.imag = [0, 0, -1, np.inf, 0.25, 0, np.nan, 1, 0, 3, 0, info.smallest_normal / 4]
    return values


def inputs(char, layout, values):
    dtype, rng = np.dtype(char), np.random.default_rng(0)
    if values == "corners":
        a, b = np.meshgrid(corners(dtype), corners(dtype))
    else:
        drawn = rng.integers(0 if dtype.kind in "bu" else -8, 2 if dtype.kind == "b" else 9, (4, N, N))  # with ties
        parts = drawn / 4 if dtype.kind in "fc" else drawn
        a, b = (x.astype(dtype) for x in (parts[:2] + 1j * parts[2:] if dtype.kind == "c" else parts[:2]))
    s = (a + a.conj().T + 64 * np.eye(N)).astype(dtype)
    found = {"a": a, "b": b, "s": s, "v": a[1].copy(), "w": b[:, 2].copy(), "m": rng.random((N, N)) < 0.4}
    found["i"] = rng.integers(-N, N, (N, N))
    return {name: LAYOUTS[layout](x) for name, x in found.items()}


def lines(text):
    return [part.strip() for line in text.strip().splitlines() for part in line.split(" ¦ ")]


def ufunc_calls(name):
    if getattr(np, name).nin == 1:
        return [f"np.{name}(a)"]
    return [f"np.{name}(a, b), np.{name}(a, 2), np.{name}.outer(v, w)"]


OPERATORS = "+", "-", "*", "/", "//", "%", "<<", ">>", "&", "|", "^"
ELEMENTWISE = [
    *(call for name in ufuncs.UFUNCS for call in ufunc_calls(name)),
    *(f"a {symbol} b, 3 {symbol} a" for symbol in OPERATORS),
    *(f"a {symbol}= b" for symbol in OPERATORS),
    *(f"a {symbol} b, a {symbol} 1" for symbol in ("==", "!=", "<", "<=", ">", ">=")),
    *lines("""
    -a ¦ +a ¦ ~a ¦ abs(a), a.__abs__() ¦ a ** 2, a ** 0.5, a ** -1 ¦ abs(a) ** abs(b) ¦ a **= 3 ¦ 2 ** a
    a + 1000 ¦ a < 2**70 or a < 1 ¦ a * 1j ¦ a + np.float32(2) ¦ a * np.int8(3) ¦ a + i ¦ a * m ¦ a + v[:, None]
    a * [1, 2, 3] * 1
    np.add(a, b, out=a) ¦ np.multiply(a, 2, b) ¦ np.add(a, b, dtype=complex) ¦ np.add(a, 1, out=b, where=m)
    a[1:] += a[:-1] ¦ np.negative(a.T, out=a) ¦ a -= a[0] ¦ a[::-1] = a
    a.astype(np.int32) ¦ a.astype(np.uint8) ¦ a.astype(np.float32) ¦ a.astype(bool), a.astype(complex, order="F")
    np.where(m, a, b), np.where(a, 1, 2.5), np.where(m, a, 0) ¦ np.clip(a, 0, 1), a.clip(max=b) ¦ np.outer(v, w)
    np.round(a), np.around(a, 1), a.round(2) ¦ a.conj(), a.conjugate() ¦ np.angle(a) ¦ np.nan_to_num(a)
    np.isclose(a, b, 0.5), np.allclose(a, b), np.allclose(a, a), np.array_equal(a, b), np.array_equal(a, a)
    """),
]
EXACT = lines("""
    a.copy(), np.copy(a), a.copy("F"), a.__copy__()
    a.__deepcopy__({}), np.array(a), np.array([a, b]), np.array([[v], [w]])
    np.asarray(a, complex), np.asanyarray(a, "D"), np.ascontiguousarray(a.T), np.asfortranarray(a)
    a.T.reshape(6, 24), np.reshape(a.T, -1), a.T.ravel(), np.ravel(a, "F"), a.flatten(), a.flatten("F")
    np.roll(a, 1, 0), np.roll(a, -5), np.roll(a, (2, 13), (0, 1)) ¦ np.diff(a), np.diff(a, 2, 0)
    np.fft.fftshift(a[1:]), np.fft.ifftshift(a[1:], 0), scipy.fft.fftshift(a), scipy.fft.ifftshift(a)
    np.concatenate([a, b]), np.concatenate((a, i), 1), np.stack([a, b], -1), np.stack((v, w))
    np.hstack([a, b]), np.hstack([v, w]), np.vstack([a, v]), np.dstack([a, b]), np.column_stack([v, a])
    np.pad(a, 1), np.pad(a, ((0, 1), (2, 0)), constant_values=1)
    [np.pad(a, 2, k) for k in ("edge", "wrap", "reflect", "symmetric")]
    np.tile(a, (2, 1)), np.tile(v, 3) ¦ np.repeat(a, 2, 0), a.repeat(3) ¦ np.tril(a), np.triu(a, 1)
    np.meshgrid(v, w[:5]), np.meshgrid(v, w, v[:2], indexing="ij")
    np.arange(50), np.arange(3, 90, 7), np.arange(0.1, 9, 0.3)
    np.zeros((9, 4)) + 1, np.ones_like(a) * b, np.full(5, 2.5) + 1
    np.full_like(a, 3) * 1, np.eye(5) * 2, np.zeros_like(a) + b
    a[i], a[i, i.T], a[:, i[0]], a[i[0], 1:], a[2, i], a[[1, 1, -1]], a[..., None, i[0]]
    a[m], a[m[0]], a[:, m[1]], a[m[0], 3]
    np.stack([a, b])[0, :, i[0]], np.stack([a, b])[:, m] ¦ a[i + N] ¦ a[m[1:]] ¦ a[m & ~m]
    np.take(a, i), a.take(i[0], 1) ¦ np.nonzero(a), m.nonzero(), np.where(m), np.flatnonzero(a), np.argwhere(a)
    a[1:, ::2] = b[1:, ::2] ¦ a[2] = 1 ¦ a[:] = v ¦ a[...] = i ¦ i[:] = a ¦ a[0, :3] = [1, 0, 1] ¦ a.fill(1)
    np.copyto(a, b)
    a[m] = 1 ¦ a[m] = b[m] ¦ a[:, m[0]] = 0 ¦ a[m[0]] = v ¦ a[m] += b[m] ¦ a[m & ~m] = b[m & ~m]
    np.fill_diagonal(a, 1)
    v[i] = a ¦ a[i, i[0]] = b ¦ a[i.T, i.T] = b + 0 ¦ a[:, i[0]] = b ¦ a[i[0]] = a ¦ v[i] = 1 ¦ v[i + N] = 1 ¦ v[i] += a
    a[[0, 0], 1:3] = b[:2, :2]
    np.max(a), a.max(0), np.amax(a, 1), np.min(a), a.min(1, keepdims=True), np.amin(a, (0, 1)), np.ptp(a, 0)
    np.nanmax(a), np.nanmin(a, 1) ¦ np.all(a), a.all(0), np.any(a, 1), a.any()
    np.count_nonzero(a), np.count_nonzero(a, 0)
    np.argmax(a), a.argmax(0), np.argmin(a, -1), a.argmin(keepdims=True), np.stack([a, b], 1).argmax(2)
    np.sort(a), np.sort(a, 0), np.sort(a, None) ¦ a.sort(0) ¦ np.argsort(a, kind="stable"), a.argsort(0, stable=True)
    np.argsort(a) ¦ np.argsort(np.unique(a)[::-1])
    np.unique(a), np.unique(v, return_index=True, return_inverse=True, return_counts=True)
    np.searchsorted(np.sort(v), a), np.sort(v).searchsorted(b, "right") ¦ np.searchsorted(v, a), a + a
    np.bincount(abs(i).ravel()), np.bincount(i[0] + N, minlength=40) ¦ np.histogram(a, 5), np.histogram(a, 8, (-1, 1))
    """)
ROUNDED = [
    *(f"np.{ufunc.__name__}.reduce(a), np.{ufunc.__name__}.reduce(a, 1)" for ufunc in REDUCIBLE),
    *(f"{module}.fft.{name}(a)" for module in ("np", "scipy") for name in ("fft", "ifft", "rfft", "irfft")),
    *(
        f"{module}.fft.{kind}{rank}(a)"
        for module in ("np", "scipy")
        for kind in ("fft", "ifft", "rfft", "irfft")
        for rank in "2n"
    ),
    *(f"scipy.fftpack.{name}(a)" for name in ("fft2", "ifft2", "fftn", "ifftn")),
    *(f"scipy.ndimage.{name}(a, 1.2)" for name in ("gaussian_filter", "gaussian_filter1d", "gaussian_laplace")),
    *(
        f"scipy.ndimage.{name}(a, 3)"
        for name in ("uniform_filter1d", "maximum_filter", "minimum_filter", "median_filter")
    ),
    *(f"scipy.ndimage.{name}(a)" for name in ("laplace", "sobel", "prewitt", "uniform_filter")),
    *(
        f"scipy.ndimage.convolve(a, b[:3, :4], mode={mode!r})"
        for mode in ("reflect", "wrap", "constant", "nearest", "mirror")
    ),
    *(
        f"scipy.signal.{name}(a, b[:3, :4], 'same')"
        for name in ("fftconvolve", "convolve", "correlate", "convolve2d", "correlate2d")
    ),
    *lines("""
    np.sum(a), a.sum(0), a.sum(-1, keepdims=True), np.stack([a, b]).sum((0, 2)), a.sum(dtype=complex)
    np.prod(a, 0), a[:1].prod(1)
    np.mean(a), a.mean(1), np.average(a, 0) ¦ np.var(a, 0), a.var(ddof=1), np.std(a), a.std(1)
    np.nansum(a, 0), np.nanmean(a, 1)
    np.cumsum(a, 0), a.cumsum(), np.add.accumulate(a, 1) ¦ np.cumprod(a, 0), a.cumprod(1)
    np.median(a), np.median(a, 0)
    np.trapezoid(a, dx=0.5) ¦ np.gradient(a, 0.5), np.gradient(a, axis=1, edge_order=2)
    np.interp(a, np.arange(N) / 4 - 1, v)
    np.linalg.norm(a), np.linalg.norm(a, axis=0), np.linalg.norm(v, 1), np.linalg.norm(a, np.inf, 1)
    np.trace(a), a.trace()
    np.add.at(v, i, a) ¦ np.add.at(a, (i, i.T), 1) ¦ np.bincount(i[0] + N, v) ¦ scipy.special.softmax(a, axis=1)
    a @ b, a @ v, v @ w, np.matmul(np.stack([a, b]), b) ¦ np.dot(a, b), a.dot(v), np.dot(a, i)
    np.cross(a[:, :3], b[:, :3])
    np.inner(a, b), np.vdot(a, b), np.tensordot(a, b, 1)
    np.einsum("ij,kj->ik", a, b), np.einsum("ij,ij", a, b), np.einsum("ij,j->ij", a, v)
    np.linalg.solve(s, v), np.linalg.solve(s, b) ¦ np.linalg.solve(np.stack([s, s.T]), b)
    np.linalg.solve(s * 0, v), s + s
    np.linalg.inv(s), np.linalg.inv(np.stack([s, s])) ¦ np.linalg.cholesky(s) ¦ np.linalg.cholesky(-s)
    np.linalg.slogdet(-s[1:, 1:]), np.linalg.det(s / 64) ¦ np.linalg.eigvalsh(s)
    np.linalg.svdvals(a[:5]), np.linalg.svd(a, compute_uv=False)
    scipy.linalg.solve(s, b), scipy.linalg.inv(s) ¦ scipy.linalg.cholesky(s), scipy.linalg.cholesky(s, lower=True)
    scipy.linalg.solve_triangular(s, v, lower=True), scipy.linalg.solve_triangular(s, b, "T")
    scipy.linalg.cho_solve((s, True), v)
    np.fft.irfft2(a, (9, 15)), np.fft.fft(a, 20, 0, "ortho"), np.fft.rfftn(a.real, axes=(1, 0))
    scipy.ndimage.correlate(a, b[:3, :3]), scipy.ndimage.convolve1d(a, v[:4], 0), scipy.ndimage.correlate1d(a, v[:3])
    scipy.ndimage.gaussian_filter(a, 5, mode="wrap"), scipy.ndimage.uniform_filter(a, 4, mode="constant")
    scipy.signal.convolve2d(a, b[:3, :3], "same", "wrap"), scipy.signal.correlate2d(a, b[:2, :3], "valid")
    [f(a, b[:4, :3], k, how) for f in (scipy.signal.convolve, scipy.signal.correlate) for k, how in METHODS]
    scipy.signal.convolve2d(a, b[:2], boundary="symm"), scipy.signal.convolve2d(m, b[:3, :3], "same")
    [scipy.ndimage.map_coordinates(a, np.stack([b, i]) * 1.5, order=1, mode=k) for k in ("constant", "nearest")]
    np.convolve(v, w[:4], "same"), np.convolve(v[:4], w), np.correlate(v, w[:4], "full"), np.correlate(v[:4], w, "same")
    scipy.sparse.csr_array(s) @ v, scipy.sparse.csc_matrix(s) * b, scipy.sparse.csr_matrix(s).dot(w)
    scipy.sparse.linalg.cg(scipy.sparse.csr_array(s), v, rtol=1e-15, maxiter=40)[0]
    scipy.sparse.linalg.cg(scipy.sparse.csc_array(s), v, w, rtol=1e-3, M=scipy.sparse.diags_array(np.full(N, 0.1)))
    """),
]
NEVER_THERE = {"a < 2**70 or a < 1", "a[i + N]", "a[m[1:]]", "a * [1, 2, 3] * 1", "np.argsort(a)"}
SPECIAL = [f"scipy.special.{name}({'a, b' if name == 'xlogy' else 'a'})" for name in ufuncs.SPECIAL]
TOLERANCES = dict.fromkeys(EXACT, ()) | dict.fromkeys(ELEMENTWISE, (16,)) | dict.fromkeys(ROUNDED, (200, True))
TOLERANCES |= dict.fromkeys(SPECIAL, (200,)) | dict.fromkeys(ufunc_calls("logaddexp"), (16, True))  # its terms cancel


def outcome(expression, variables, hooks):
    """The value and the variables that it may have changed, or the kind of error."""
    is_statement = False
    try:
        compile(expression, "", "eval")
    except SyntaxError:
        is_statement = True
    try:
        found = run(expression if is_statement else f"r = {expression}", variables | NAMES, hooks)
    except Exception as error:
        return type(error)
    return [found.get("r"), *(found[name] for name in "abvi")]


def cases():
    for values in ("ordinary", "corners"):
        for char in TYPES:
            for layout in LAYOUTS if char in "dl" else ["C"]:
                yield char, layout, values


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("expression", TOLERANCES, ids=lambda text: text[:40])
def test_an_operation_gives_numpys_result(expression, device):
    faults = []
    with offloading(device, **EVERY_SIZE) as session:
        for case in cases():
            expected = outcome(expression, inputs(*case), hooks=False)
            found = outcome(expression, {name: only_on_gpu(x) for name, x in inputs(*case).items()}, hooks=True)
            try:
                assert found is expected if isinstance(expected, type) else isinstance(found, list), (found, expected)
                assert_same(found, expected, *TOLERANCES[expression])
            except AssertionError as error:
                faults.append(f"{case}: {error}")
    assert not faults, "\n".join([f"{len(faults)} cases differ", *faults[:3]])
    assert session.operations or expression in NEVER_THERE


@pytest.mark.parametrize("device", DEVICES)
def test_every_operation_on_the_list_is_tested_and_runs_there(device, monkeypatch):
    ran, offloaded = set(), execution._offloaded

    def noting(site, function, *others):
        found = offloaded(site, function, *others)
        ran.add(function)
        return found

    monkeypatch.setattr(execution, "_offloaded", noting)
    monkeypatch.setattr(execution, "at_once", lambda *_: None)
    with offloading(device, **EVERY_SIZE):
        for expression in TOLERANCES:
            for char in "dlD":
                outcome(expression, {name: only_on_gpu(x) for name, x in inputs(char, "C", "ordinary").items()}, True)
    listed = {operations.named(each) if isinstance(each, str) else each for each in operations.listed()}
    draws = {
        getattr(kind, name) for kind in GENERATORS for name in dir(kind) if not name.startswith("_")
    }  # see test_random
    assert listed - ran - draws == set()

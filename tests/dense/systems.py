"""Linear systems, and the error bound that every solver must meet."""

import numpy as np
import scipy.linalg


def system(name, n, dtype="float64", columns=3):
    rng = np.random.default_rng(n)
    m, b = (rng.normal(size=(*shape, 2)) @ [1, 1j if "complex" in dtype else 0] for shape in ((n, n), (n, columns)))
    a = m.conj().T @ m + np.eye(n) if name == "Cholesky" else m
    return a.astype(dtype), b.astype(dtype)


def gaussian(n, width, jitter):
    points = np.linspace(0, 1, n)
    return np.exp(-width * np.subtract.outer(points, points) ** 2) + jitter * np.eye(n)


def kahan(n, slope):
    """Substitution solves it well, while its inverse grows exponentially."""
    return (np.eye(n) - slope * np.tri(n, k=-1).T) * 0.95 ** np.arange(n)[:, None]


def awkward_columns(a):
    """Right-hand sides of the kinds that the guard probes with, and of other kinds."""
    n = len(a)
    x, some = np.random.default_rng(1).normal(size=(n, 3)), slice(None, None, -(-n // 5))
    columns = [x, a @ x, a @ abs(x), a[:, some], np.eye(n)[:, some], np.linalg.svd(a)[0][:, some]]
    return np.hstack(columns).astype(a.dtype)


def backward_errors(a, x, b):
    a, x = a.astype(np.promote_types(a.dtype, float)), x.astype(np.promote_types(x.dtype, float))
    return abs(b - a @ x).max(0) / (abs(a).sum(1).max() * abs(x).max(0) + abs(b).max(0))


def within_bound(a, x, b, trans=0):
    dtype = np.result_type(a, b)
    lapack = scipy.linalg.lu_solve(scipy.linalg.lu_factor(a.astype(dtype)), b.astype(dtype), trans)
    a = (a, a.T, a.conj().T)[trans]
    return np.all(backward_errors(a, x, b) <= 10 * np.maximum(backward_errors(a, lapack, b), np.finfo(dtype).eps))


def assert_solves(a, x, b, trans=0):
    assert (x.shape, x.dtype) == (b.shape, np.result_type(a, b))
    assert within_bound(a, x, b, trans)

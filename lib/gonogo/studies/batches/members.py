"""Random stacks of systems, and the check of every member."""

import numpy as np
from scipy.linalg.lapack import get_lapack_funcs

from gonogo.harness.case import Trial
from gonogo.harness.threads import in_parts
from gonogo.studies.checks import backward_error, shaped
from gonogo.studies.systems import uniform

_LARGEST_SOLUTION = 1e4  # in single precision. A member with a larger one might be singular to some implementation


def right_hand_sides(n: int, batch: int, dtype: str, seed: int) -> np.ndarray:
    return uniform((batch, n, 1), dtype, seed, 2)


def matrices(kind: str, b: np.ndarray, seed: int, variant: int) -> np.ndarray:
    batch, n, _ = b.shape
    a = uniform((batch, n, n), b.dtype.name, seed, variant)

    def make_definite(part: slice) -> None:
        a[part] += a[part].mT + 2 * n * np.eye(n, dtype=a.dtype)

    def replace_nearly_singular(part: slice) -> None:
        a[part][abs(np.linalg.solve(a[part], b[part])).max((1, 2)) > _LARGEST_SOLUTION] = np.eye(n)

    if kind == "cholesky":
        in_parts(make_definite, batch, n * n)
    elif a.dtype == np.float32:
        in_parts(replace_nearly_singular, batch, n * n)
    return a


def trial(inputs: tuple[np.ndarray, ...], a: np.ndarray, b: np.ndarray) -> Trial:
    """Each member's backward error may be 10 ε. One that is larger is scaled down by LAPACK's, in ε."""
    eps, gesv = float(np.finfo(a.dtype).eps), get_lapack_funcs("gesv", (a,))
    norms = np.concatenate(in_parts(lambda part: np.einsum("mij->mi", abs(a[part])).max(1), len(a), a[0].size))

    def error(x: np.ndarray) -> float:
        def of(part: slice) -> np.ndarray:
            solution, given = x[part, :, 0].astype(np.float64), b[part, :, 0]
            residual = given - np.einsum("mij,mj->mi", a[part], solution)
            return abs(residual).max(1) / (norms[part] * abs(solution).max(1) + abs(given).max(1))

        errors = np.concatenate(in_parts(of, len(a), a[0].size))
        for k in np.flatnonzero(errors > 10 * eps):
            errors[k] /= max(backward_error(a[k], b[k])(gesv(a[k], b[k])[2]) / eps, 1)
            if errors[k] > 10 * eps:
                break
        return errors.max()

    return Trial(inputs, shaped(b.shape, error), 10 * eps)

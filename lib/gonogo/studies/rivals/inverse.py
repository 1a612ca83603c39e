"""gonogo's prepared solve on the CPU: the same products and accuracy guard, run by BLAS, which can thread them."""

from collections.abc import Callable

import numpy as np
from scipy.linalg.blas import get_blas_funcs
from scipy.linalg.lapack import get_lapack_funcs

from gonogo.dense import paths
from gonogo.harness import threads
from gonogo.studies.rivals.lapack import Lapack

Product = Callable[[np.ndarray, np.ndarray | None, int], np.ndarray]
"""Maps b, an addend and a sign to addend + sign * triangle @ b, or with no addend to triangle @ b.

Arrays are C-contiguous, with a row for each right-hand side. The next call may reuse the result's array. The addend may
be the result of a call that had none.
"""


class Inverted:
    """Making one is the set-up that `prepare` is on the GPU. It solves when called."""

    def __init__(self, lapack: Lapack) -> None:
        self._lapack, factor = lapack, lapack.factor
        self._trmv, self._trmm = get_blas_funcs(("trmv", "trmm"), (factor,))
        trtri = get_lapack_funcs("trtri", (factor,))
        self._lu = lapack.swaps is not None
        self._inverse = threads.copy(factor, np.empty_like(factor))
        trtri(self._inverse, lower=True, unitdiag=self._lu, overwrite_c=True)
        if lapack.swaps is not None:
            trtri(self._inverse, lower=False, overwrite_c=True)
            self._positions = paths.positions(lapack.swaps)
            self._rows = np.argsort(self._positions)
        self.path = paths.choose(self.apply, len(factor), factor.dtype, self._lu)

    def __call__(self, b: np.ndarray) -> np.ndarray:
        return self.apply(self.path, paths.PLAIN, b)

    def apply(self, path: str, trans: int, b: np.ndarray) -> np.ndarray:
        if path == paths.SUBSTITUTION:
            return self._lapack.transposed(b, trans)
        program = paths.program(path, trans, self._lu)
        slots = {paths.INPUT: b.T.take(self._rows, -1).T if program.pivot_before else b}
        for (lower, how, unit), inverted, source, target, addend in program.steps:
            matrix, v = self._inverse if inverted else self._lapack.factor, slots[source]
            if v.size == len(v):
                x = self._trmv(matrix, v, 0, 1, lower, how, unit)
            else:
                x = self._trmm(1, matrix, v, 0, lower, how, unit)
            slots[target] = x if addend == paths.NOTHING else (np.add if inverted else np.subtract)(slots[addend], x, x)
        return x.T.take(self._positions, -1).T if program.pivot_after else x


class Prepacked(Inverted):
    """As `Inverted`, with each triangle copied once into the form that a faster product needs.

    `pack(matrix, triangle)` returns that product. The guard probes it for the solves that it will serve.
    """

    def __init__(self, lapack: Lapack, pack: Callable[[np.ndarray, paths.Triangle], Product]) -> None:
        self._pack = pack
        self._products: dict[tuple, Product] = {}
        self._steps: dict[str, list] = {}
        super().__init__(lapack)

    def _product(self, triangle: paths.Triangle, inverted: bool) -> Product:
        if (triangle, inverted) not in self._products:
            self._products[triangle, inverted] = self._pack(
                self._inverse if inverted else self._lapack.factor, triangle
            )
        return self._products[triangle, inverted]

    def apply(self, path: str, trans: int, b: np.ndarray) -> np.ndarray:
        if trans or path in (paths.SUBSTITUTION, paths.PRODUCT):
            return super().apply(path, trans, b)
        if path not in self._steps:
            self._steps[path] = [
                (self._product(step.triangle, step.inverted), *step[1:])
                for step in paths.program(path, trans, self._lu).steps
            ]
        rows = b.T if b.ndim == 2 else b[None]
        slots = {paths.INPUT: rows.take(self._rows, 1) if self._lu else np.ascontiguousarray(rows)}
        for multiply, inverted, source, target, addend in self._steps[path]:
            x = slots[target] = multiply(slots[source], slots.get(addend), 1 if inverted else -1)
        return x.T if b.ndim == 2 else x[0]

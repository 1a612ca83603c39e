"""Stacks whose members are too large for a thread block, and so are factored and solved one at a time."""

from typing import Any

import numpy as np

from gonogo.dense.determinant import Determinant
from gonogo.dense.factor import place_in_stack
from gonogo.dense.stacks import own_index
from gonogo.gpu.device import Array, cp, on_gpu
from gonogo.gpu.transfer import to_gpu, to_host


class Solvers:
    """It has the methods of `stacks.Factors`. `solver` is LU or Cholesky."""

    def __init__(self, shape: tuple[int, ...], dtype: np.dtype, solver: Any) -> None:
        self._shape, self._dtype, self._solver = shape, dtype, solver
        self._members: dict[tuple[int, ...], Any] = {}

    @property
    def device(self) -> int:
        return next((member._device for member in self._members.values()), cp.cuda.runtime.getDevice())

    def factor(self, a: Array) -> Array:
        source = to_gpu(a, self._dtype)
        for index in np.ndindex(self._shape[:-2]):
            try:
                self._members[index] = self._solver(source[index].copy("K"), overwrite=True)
            except ValueError as error:
                raise type(error)(f"{error}{place_in_stack(index)}") from None
        return source

    def solve(self, b: Array, trans: int, x: Array) -> None:
        given, solved = to_gpu(b, self._dtype), x if on_gpu(x) else cp.empty(x.shape, x.dtype)
        for index in np.ndindex(x.shape[: -min(b.ndim, 2)]):
            member = self._members[own_index(index, self._shape[:-2])]
            member._solve(given[own_index(index, b.shape[:-2])], solved[index], trans)
        if solved is not x:
            to_host(solved, x)

    def slogdet(self) -> Determinant:
        leading, char = self._shape[:-2], self._dtype.char
        found = Determinant(cp.empty(leading, char), cp.empty(leading, char.lower()))
        for index, member in self._members.items():
            found.sign[index], found.logabsdet[index] = member.slogdet()
        return found

    def lower(self) -> Array:
        triangles = cp.empty(self._shape, self._dtype)
        for index, member in self._members.items():
            triangles[index] = member.lower()
        return triangles

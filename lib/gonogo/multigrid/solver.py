"""The public multigrid API: one V-cycle, or a whole solve."""

import operator
import threading
from collections.abc import Sequence
from contextlib import AbstractContextManager
from functools import cached_property
from typing import Any, NamedTuple

import numba
import numpy as np

from gonogo.gpu.calls import Turns, call, refuse_capture
from gonogo.gpu.device import Array, on_gpu
from gonogo.gpu.foreign import as_cupy
from gonogo.gpu.transfer import as_array, check_out, deliver, readable, writable
from gonogo.multigrid import cg
from gonogo.multigrid.cg_cpu import CpuPasses
from gonogo.multigrid.cg_gpu import GpuPasses
from gonogo.multigrid.cpu import CpuCycle
from gonogo.multigrid.gpu import GpuCycle
from gonogo.multigrid.poisson import Poisson

_DIAGONAL_RANGE = 1e-25, 1e25  # diagonals whose inverses and coarse sums stay well inside single precision
_MAX_ITERATIONS = 2**53  # the passes count in double precision


class Solution(NamedTuple):
    """`residual` is ‖b − Ax‖₂ / ‖b‖₂, computed from x. For a batch it and `iterations` are NumPy arrays."""

    x: Array
    iterations: Any
    residual: Any


class Multigrid:
    """A solver for one `Poisson` problem, or for a sequence of them with one shape.

    `device` is "gpu" or "cpu". The CPU runs on as many threads as `numba.get_num_threads()` gives when it
    is built. An object has one set of work arrays, so calls from several threads or streams take turns.
    """

    def __init__(self, problem: Poisson | Sequence[Poisson], device: str = "gpu") -> None:
        self._members = members = list(problem) if isinstance(problem, Sequence) else [problem]
        _check(members)
        self._shape = (len(members), *members[0].shape) if isinstance(problem, Sequence) else members[0].shape
        if device not in ("gpu", "cpu"):
            raise ValueError(f'device must be "gpu" or "cpu", not {device!r}')
        self._device = device
        self._set_up()

    def __getstate__(self) -> dict[str, Any]:
        """A copy is set up anew: the cycle and the passes hold addresses and views of their own work arrays."""
        return {name: value for name, value in vars(self).items() if name not in ("_cycle", "_passes", "_turns")}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state)
        self._set_up()

    def _set_up(self) -> None:
        self._cycle: GpuCycle | CpuCycle
        self._turns: AbstractContextManager
        if self._device == "gpu":
            self._cycle, self._turns = GpuCycle(self._members), Turns()
        else:
            threads = numba.get_num_threads()
            self._cycle, self._turns = CpuCycle(self._members, threads, self._splits(threads)), threading.Lock()

    def _splits(self, threads: int) -> bool:
        """Whether the threads share each grid, or take whole members."""
        return len(self._members) < threads

    @cached_property
    def _passes(self) -> cg.Passes:
        if isinstance(self._cycle, GpuCycle):
            return GpuPasses(self._members, self._cycle)
        return CpuPasses(self._members, self._cycle)

    def vcycle(self, b: Array, *, out: Array | None = None) -> Array:
        """One single-precision cycle from x = 0. b has shape (ny, nx), or (batch, ny, nx) for a sequence.

        The result is the kind of array that b is. A call on a GPU array does not wait.
        """
        return call(self._vcycle, b, out) if self._device == "gpu" else self._vcycle(b, out)

    def _vcycle(self, b: Array, out: Array | None) -> Array:
        b = as_array(b, "b")
        source, x = self._input(b, "b", np.float32), self._output(b, out, np.float32)
        with self._turns:
            self._cycle(source, x)
        return self._deliver(x, b, out)

    def solve(
        self,
        b: Array,
        x0: Array | None = None,
        *,
        rtol: float = 1e-8,
        max_iterations: int | None = None,
        remove_mean: bool = False,
        out: Array | None = None,
    ) -> Solution:
        """Solves A x = b in double precision, to ‖b − Ax‖₂ ≤ rtol · ‖b‖₂, from the initial guess `x0` or from 0.

        On a region with no outlet, b must sum to zero unless `remove_mean` subtracts its mean there, and x
        has zero mean. If a member does not converge this raises `LinAlgError`, and `out` is left as it was.
        The first call also sets up the work arrays.
        """
        if not 0 < rtol < 1:
            raise ValueError(f"rtol must be between 0 and 1, not {rtol}")
        limit = 5000 + 10 * sum(self._shape[-2:]) if max_iterations is None else operator.index(max_iterations)
        if limit < 0:
            raise ValueError(f"max_iterations must not be negative, not {limit}")
        arguments = b, out, x0, rtol, min(limit, _MAX_ITERATIONS), bool(remove_mean)
        return call(self._solve, *arguments) if self._device == "gpu" else self._solve(*arguments)

    def _solve(self, b: Array, out: Array | None, x0: Array | None, rtol: float, limit: int, centre: bool) -> Solution:
        if self._device == "gpu":
            refuse_capture("A pressure solve")
            x0 = as_cupy(x0)
        b = as_array(b, "b")
        source, x = self._input(b, "b", np.float64), self._output(b, out, np.float64)
        guess = None if x0 is None else self._input(as_array(x0, "x0"), "x0", np.float64)
        with self._turns:
            iterations, residual = cg.solve(self._passes, source, guess, rtol, limit, centre)
            self._passes.run("store", x)
        x = self._deliver(x, b, out)
        if len(self._shape) == 2:
            return Solution(x, int(iterations[0]), float(residual[0]))
        return Solution(x, iterations, residual)

    def _input(self, array: Array, name: str, dtype: type) -> Array:
        if array.shape != self._shape or array.dtype.kind == "c":
            raise ValueError(f"{name} must be real with shape {self._shape}, not {array.dtype} {array.shape}")
        if isinstance(self._cycle, GpuCycle):
            return readable(array, dtype)
        if on_gpu(array):
            raise ValueError('This solver runs on the CPU: pass NumPy arrays, or build it with device="gpu"')
        return array if array.dtype == dtype and array.flags.carray else np.array(array, dtype, order="C")

    def _output(self, b: Array, out: Array | None, dtype: type) -> Array:
        if out is not None:
            check_out(out, b, self._shape, dtype)
        if isinstance(self._cycle, GpuCycle):
            return writable(self._shape, dtype, b, out)
        direct = out is not None and out.flags.carray and not np.may_share_memory(out, b)
        return out if direct else np.empty(self._shape, dtype)

    def _deliver(self, x: Array, b: Array, out: Array | None) -> Array:
        if isinstance(self._cycle, GpuCycle):
            return deliver(x, b, out)
        if out is None or out is x:
            return x
        out[...] = x
        return out


def _check(members: Sequence[object]) -> None:
    problems = [member for member in members if isinstance(member, Poisson)]
    if not members or len(problems) != len(members):
        raise ValueError("Multigrid takes a Poisson problem, or a sequence of at least one")
    if len(shapes := {problem.shape for problem in problems}) > 1:
        raise ValueError(f"The members of a batch must have one shape, not {sorted(shapes)}")
    for problem in problems:
        check_range(problem)


def check_range(problem: Poisson) -> None:
    low, high = problem.diagonal.min(where=problem.active, initial=np.inf), problem.diagonal.max()
    if low < _DIAGONAL_RANGE[0] or high > _DIAGONAL_RANGE[1]:
        raise ValueError(
            f"The diagonal runs from {low:.1e} to {high:.1e}, and the single-precision cycle needs "
            f"{_DIAGONAL_RANGE[0]:.0e} to {_DIAGONAL_RANGE[1]:.0e}: scale the operator"
        )

"""The multigrid cycle as a user calls it."""

from collections.abc import Callable, Sequence

import numba
import numpy as np

from gonogo.gpu.device import Array, cp, on_gpu
from gonogo.gpu.transfer import as_array, check_out, deliver, to_gpu
from gonogo.multigrid.cpu import CpuCycle
from gonogo.multigrid.gpu import GpuCycle
from gonogo.multigrid.poisson import Poisson

_SAFE = 1e-25, 1e25  # diagonals whose inverses and coarse sums stay well inside single precision


class Multigrid:
    """A single-precision V-cycle for one `Poisson` problem, or for a sequence of them with one shape.

    `device` is "gpu" or "cpu". The CPU cycle runs on as many threads as `numba.get_num_threads()` gives
    when it is built. An object has one set of work arrays, so it serves one thread or stream at a time.
    """

    def __init__(self, problem: Poisson | Sequence[Poisson], device: str = "gpu") -> None:
        members = list(problem) if isinstance(problem, Sequence) else [problem]
        _check(members)
        self._shape = (len(members), *members[0].shape) if isinstance(problem, Sequence) else members[0].shape
        self._batch = len(members)
        self._on_gpu = device == "gpu"
        self._cycle: Callable[[Array, Array], None]
        if device == "gpu":
            self._cycle = GpuCycle(members)
        elif device == "cpu":
            threads = numba.get_num_threads()
            self._cycle = CpuCycle(members, threads, split=len(members) < threads)
        else:
            raise ValueError(f'device must be "gpu" or "cpu", not {device!r}')

    def vcycle(self, b: Array, *, out: Array | None = None) -> Array:
        """One cycle from x = 0, as float32. b has shape (ny, nx), or (batch, ny, nx) for a sequence.

        NumPy in gives NumPy out. CuPy in gives CuPy out, and does not wait for the GPU.
        """
        b = as_array(b, "b")
        if b.shape != self._shape or b.dtype.kind == "c":
            raise ValueError(f"b must be real with shape {self._shape}, not {b.dtype} {b.shape}")
        if out is not None:
            check_out(out, b, self._shape, np.float32)
        return self._gpu_vcycle(b, out) if self._on_gpu else self._cpu_vcycle(b, out)

    def _gpu_vcycle(self, b: Array, out: Array | None) -> Array:
        source = to_gpu(b, np.float32)
        if not source.flags.c_contiguous:
            source = source.copy()
        x = cp.empty(self._shape, np.float32)
        self._cycle(source, x)
        return deliver(x, b, out)

    def _cpu_vcycle(self, b: Array, out: np.ndarray | None) -> np.ndarray:
        if on_gpu(b):
            raise ValueError('This cycle runs on the CPU: pass a NumPy array, or build it with device="gpu"')
        source = np.require(b, np.float32, ("C", "A", "W"))
        direct = out is not None and out.flags.c_contiguous and not np.may_share_memory(out, source)
        x = out if out is not None and direct else np.empty(self._shape, np.float32)
        self._cycle(source.reshape(self._batch, -1), x.reshape(self._batch, -1))
        if out is None or direct:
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
        low, high = problem.diagonal.min(where=problem.active, initial=np.inf), problem.diagonal.max()
        if low < _SAFE[0] or high > _SAFE[1]:
            raise ValueError(
                f"The diagonal runs from {low:.1e} to {high:.1e}, and the single-precision cycle needs "
                f"{_SAFE[0]:.0e} to {_SAFE[1]:.0e}: scale the operator"
            )

"""A case's own copy of a trial's inputs."""

import math
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from gonogo.gpu.device import Array
from gonogo.gpu.transfer import order_of
from gonogo.harness import threads
from gonogo.harness.case import Case
from gonogo.harness.placement import pinned_copy

_CACHE_LINE = 64


class Inputs:
    """Arrays in the memory where the placement starts. A case that changes them fails its check."""

    def __init__(self, case: Case) -> None:
        self.case = case
        self.arguments: tuple = ()
        self._input_bytes = self._result_bytes = 0

    def load(self, trial: Any) -> None:
        """A later trial's values go to the same addresses, which exposes a case that caches by address."""
        if not self.arguments:
            self.arguments = tuple(map(self._copy, trial.inputs))
            self._input_bytes = sum(x.nbytes for x in trial.inputs)
            return
        for argument, x in zip(self.arguments, trial.inputs, strict=True):
            if self.case.placement.source == "gpu":
                argument[...] = self.case.library.upload(x)
            else:
                threads.copy(x, argument)

    def load_unseen(self, seed: int) -> bool:
        """Loads values that no trial has, if there is a way to make them. A study's code keeps no results."""
        return False

    def restore(self) -> None:
        """Runs before every call, untimed. Inputs that a call may change are put back here."""

    def read(self, result: Any) -> Any:
        """What the trial checks."""
        self._result_bytes = result.nbytes if isinstance(result, np.ndarray) else 0
        return self.case.workload.read(result, self.case.library)

    def gpu_figures(self) -> dict[str, Any]:
        """The bytes that cross PCIe in one call."""
        placement = self.case.placement
        between_steps = (self.case.workload.steps - 1) * self._result_bytes if placement.every_step else 0
        uploaded = 0 if placement.source == "gpu" else self._input_bytes
        return {"upload_bytes": uploaded + between_steps, "download_bytes": self._result_bytes + between_steps}

    def _copy(self, x: np.ndarray) -> Array:
        if self.case.placement.source == "gpu":
            return self.case.library.upload(x)
        if self.case.placement.source == "pinned":
            return pinned_copy(x)
        return threads.copy(x, aligned(x.shape, x.dtype, order_of(x)))


def aligned(shape: tuple[int, ...], dtype: DTypeLike, order: Any = "C") -> np.ndarray:
    """An empty array that starts on a cache line. NumPy's own do not, which slows wide SIMD loads."""
    spare = np.empty(math.prod(shape) * np.dtype(dtype).itemsize + _CACHE_LINE, np.uint8)
    return np.ndarray(shape, dtype, spare, -spare.ctypes.data % _CACHE_LINE, order=order)

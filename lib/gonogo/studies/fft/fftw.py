"""FFTW with measured plans, writing to an array that it keeps."""

import os
import pickle
import time
from importlib import import_module

import numpy as np

from gonogo.harness.case import Skip, caveat
from gonogo.harness.placement import Library
from gonogo.harness.threads import allowed
from gonogo.harness.worker import shared_file


class Transform:
    """Planning is the set-up. A later round's process takes the plan from the first one's wisdom.

    Planning that is cut off gives FFTW's estimate. Larger transforms of that kind then start from the estimate.
    """

    def __init__(
        self, lengths: tuple[int, ...], like: np.ndarray, out: np.ndarray, inverse: bool, limit_s: float
    ) -> None:
        pyfftw = import_module("pyfftw")
        kind = len(lengths), like.shape[: -len(lengths)], like.dtype, out.dtype, allowed(), limit_s
        wisdom, cut_off = shared_file("fftw", kind, lengths, inverse), shared_file("fftw", kind)
        hopeless = cut_off.exists() and like.size >= int(cut_off.read_text())
        pyfftw.forget_wisdom()
        author, earlier = pickle.loads(wisdom.read_bytes()) if wisdom.exists() else (os.getpid(), None)
        if author != os.getpid():  # or an earlier workload would take the planning out of the timed set-up
            pyfftw.import_wisdom(earlier)

        start, self._input, self._out = time.perf_counter(), like, out
        direction, axes = "FFTW_BACKWARD" if inverse else "FFTW_FORWARD", range(-len(lengths), 0)
        effort = "FFTW_ESTIMATE" if hopeless and author == os.getpid() else "FFTW_MEASURE"
        self._plan = pyfftw.FFTW(like, out, axes, direction, [effort], allowed(), limit_s)
        if too_slow := time.perf_counter() - start > limit_s:
            cut_off.write_text(str(like.size))
        if author == os.getpid() and effort == "FFTW_MEASURE":
            wisdom.write_bytes(pickle.dumps((author, pyfftw.export_wisdom())))
        if too_slow or effort == "FFTW_ESTIMATE":
            caveat(f"FFTW’s planning was cut off after {limit_s:g} s: raise planning_s to allow more")
        self._reals = out.view(out.real.dtype)
        self._scale = self._reals.dtype.type(1 / np.prod(lengths)) if inverse else None

    def __call__(self, x: np.ndarray) -> np.ndarray:
        if x is not self._input:
            self._plan.update_arrays(x, self._out)
            self._input = x
        self._plan.execute()
        if self._scale:  # FFTW leaves that to its caller
            self._reals *= self._scale
        return self._out


class _Fftw(Library):
    """FFTW is under the GPL, so only the studies import it, and never the library."""

    compiles = False
    remedy = "pip install pyfftw"

    def load(self) -> None:
        try:
            import_module("pyfftw")
        except ModuleNotFoundError:
            raise Skip("FFTW is not installed") from None


FFTW = _Fftw()

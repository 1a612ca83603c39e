"""When each step of a chain runs on the GPU, from CUDA events."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from gonogo.gpu.device import Array, cp
from gonogo.harness import clocks, threads
from gonogo.harness.placement import Gonogo, Placement, Step, connect

_REPEATS = 31


class _SeparateCopies(Gonogo):
    """The copies are made outside gonogo's call, so that events can come between."""

    takes_host_arrays = False


def timeline(steps: Sequence[Step], placement: Placement, x: np.ndarray) -> tuple[np.ndarray, dict[str, Any]]:
    """The result, and from the run of median length each step's start and end and the total, in microseconds."""
    start, stop = cp.cuda.Event(), cp.cuda.Event()
    marks = [(cp.cuda.Event(), cp.cuda.Event()) for _ in steps]

    def marked(step: Step, before: Any, after: Any) -> Step:
        def call(x: Array) -> Array:
            before.record()
            y = step(x)
            after.record()
            return y

        return call

    def since_start(event: Any) -> float:
        return round(1e3 * cp.cuda.get_elapsed_time(start, event), 1)

    chain = connect(
        [marked(step, *pair) for step, pair in zip(steps, marks, strict=True)], placement, _SeparateCopies()
    )
    threads.wait_until_idle()
    runs: list[dict[str, Any]] = []
    for _ in range(_REPEATS):
        start.record()
        result = chain(x)
        stop.record()
        clocks.wait()
        runs.append({"total_us": since_start(stop), "steps_us": [list(map(since_start, pair)) for pair in marks]})
    return result, sorted(runs, key=lambda run: run["total_us"])[_REPEATS // 2]

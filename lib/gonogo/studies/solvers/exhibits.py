"""What the solvers page shows beside its timings: where a call's time goes, and each path's accuracy."""

import copy
from functools import partial
from typing import Any

import numpy as np

from gonogo.dense import paths
from gonogo.dense.factor import last_profile
from gonogo.gpu.device import why_no_gpu
from gonogo.gpu.transfer import to_host, upload
from gonogo.harness import clocks, threads
from gonogo.harness.case import Skip, Trial
from gonogo.studies import factorizations
from gonogo.studies.checks import backward_error
from gonogo.studies.rivals.inverse import Inverted
from gonogo.studies.rivals.lapack import Lapack
from gonogo.studies.systems import System, uniform

_ORDER, _WIDTH, _COLUMNS, _READINGS = 256, 30, 8, 15
_PATHS = paths.INVERSE, paths.REFINED, paths.SUBSTITUTION


def profile(system: System, trial: Trial) -> dict[str, Any]:
    """A resident factorization by the wall clock, and by the timer inside its kernel."""
    factor = partial(factorizations.SOLVERS[system.kind], upload(system.matrix()))
    trial.check(factor().solve(trial.inputs[0]))
    threads.wait_until_idle()
    readings = []
    for _ in range(_READINGS):
        call_us = clocks.wall_us(factor)
        if (inside := last_profile()) is None:
            raise Skip("cuSOLVER factors this matrix, and does not time itself")
        readings.append((call_us, *inside))
    times = dict(zip(("call_us", "kernel_us", "panels_us"), sorted(readings)[_READINGS // 2], strict=True))
    return {"workload": f"{system.kind}_factor", "n": system.n} | times


def anatomy(system: System, trial: Trial) -> dict[str, Any]:
    """One resident solve before `prepare`, that call, one solve after it, and its kernel alone."""
    solver, b = factorizations.SOLVERS[system.kind](system.matrix()), upload(trial.inputs[0])
    threads.wait_until_idle()

    def solve_us() -> float:
        trial.check(to_host(solver.solve(b)))
        return clocks.typical_us(clocks.waited(partial(solver.solve, b)))

    times = {"substitution_us": solve_us(), "prepare_us": clocks.typical_us(lambda: copy.copy(solver).prepare())}
    solver.prepare()
    times["prepared_us"] = solve_us()
    results: list[Any] = []
    graph = clocks.captured(lambda: results.extend(solver.solve(b) for _ in range(clocks.BATCH)))
    times["kernel_us"] = clocks.typical_us(graph.launch, clocks.event_us) / clocks.BATCH
    trial.check(to_host(results[-1]))
    about = {"workload": f"{system.kind}_solve", "n": system.n, "nrhs": b.size // system.n, "path": solver.path}
    return about | {name: round(value, 2) for name, value in times.items()}


def accuracy(dtype: str, seed: int) -> dict[str, Any]:
    """Each path's backward error on Gaussian kernel matrices, from the GPU if there is one."""
    points, eps = np.linspace(0, 1, _ORDER), float(np.finfo(dtype).eps)
    kernel = np.exp(-_WIDTH * np.subtract.outer(points, points) ** 2)
    x = uniform((_COLUMNS, _ORDER), dtype, seed, 3).T
    rows = []
    with threads.limit(1):
        for jitter in np.geomspace(100, 1000 * eps, 9):
            a = np.asfortranarray(kernel + jitter * np.eye(_ORDER), dtype)
            b = np.asfortranarray(np.hstack([x, a @ x]))
            error, condition = backward_error(a, b), float(np.linalg.cond(a.astype(complex)))
            for kind in factorizations.SOLVERS:
                lapack = Lapack(kind, a, np.empty_like(a))
                apply, chosen = _paths(kind, a, lapack)
                errors = {path: float(error(apply(path, paths.PLAIN, b))) for path in _PATHS}
                errors["LAPACK"] = float(error(lapack(b)))
                Trial((b,), error, 10 * max(errors["LAPACK"], eps)).check(apply(chosen, paths.PLAIN, b))
                rows.append({"kind": kind, "condition": condition, "chosen": chosen} | errors)
    return {"n": _ORDER, "eps": eps, "device": "CPU" if why_no_gpu() else "GPU", "rows": rows}


def _paths(kind: str, a: np.ndarray, lapack: Lapack) -> tuple[paths.Apply, str]:
    """Every path, whatever the guard says, and the one that it chooses."""
    if why_no_gpu():
        inverted = Inverted(lapack)
        return inverted.apply, inverted.path
    solver = factorizations.SOLVERS[kind](a)
    return partial(solver._apply, solver._invert()), solver.prepare().path

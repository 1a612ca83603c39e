"""The pressure solve by general sparse solvers on the CPU: SuperLU, and PyAMG's Ruge-Stüben hierarchy with CG."""

import multiprocessing
from collections.abc import Callable, Sequence
from concurrent.futures import ProcessPoolExecutor
from functools import cache

import numpy as np
import pyamg
import scipy.sparse
from scipy.sparse.linalg import splu
from threadpoolctl import threadpool_limits

from gonogo.harness import threads
from gonogo.harness.case import Skip
from gonogo.harness.placement import Step
from gonogo.multigrid.poisson import Poisson, couplings
from gonogo.multigrid.regions import Regions

_MOST_ITERATIONS = 500
Solve = Callable[[np.ndarray, np.ndarray | None], np.ndarray]


def _solver(name: str, problem: Poisson, rtol: float) -> Solve:
    active, regions = problem.active, Regions([problem])
    diagonal = problem.diagonal[active]
    a = (scipy.sparse.diags_array(diagonal) - couplings(problem)).tocsr()
    # Tying one cell of each sealed region down makes the matrix regular, and for a balanced b changes nothing.
    numbers, firsts = np.unique(regions.labels[0][active], return_index=True)
    tied = firsts[numbers > 0].astype(np.int32)
    regular = (a + scipy.sparse.csr_array((diagonal[tied], (tied, tied)), shape=a.shape)) if regions.any else a

    if name == "superlu":
        lu = splu(regular.T, "MMD_AT_PLUS_A", diag_pivot_thresh=0, options={"SymmetricMode": True})
    else:
        cycle = pyamg.ruge_stuben_solver(regular).aspreconditioner()

    def solve(b: np.ndarray, x0: np.ndarray | None) -> np.ndarray:
        x = np.zeros(b.shape)
        if name == "superlu":
            x[active] = lu.solve(b[active])
        else:
            guess = None if x0 is None else x0[active]
            x[active], info = pyamg.krylov.cg(a, b[active], guess, 0.99 * rtol, maxiter=_MOST_ITERATIONS, M=cycle)
            if info:
                raise Skip(f"PyAMG did not converge in {_MOST_ITERATIONS} iterations")
        return regions.centred(x) if regions.any else x

    return solve


def on_threads(name: str, problems: Sequence[Poisson], rtol: float) -> Step:
    """A member to a thread, which suits SuperLU: it releases Python's lock."""
    each = threads.pool().map if len(problems) > 1 else map
    solvers = list(each(lambda problem: _solver(name, problem, rtol), problems))
    return lambda b, x0=None: np.stack(list(each(lambda m: solvers[m](b[m], _own(x0, m)), range(len(b)))))


def on_processes(name: str, problems: Sequence[Poisson], rtol: float) -> Step:
    """A member to a process, which PyAMG needs: it holds Python's lock."""
    homes = [_worker(m % threads.cores()) for m in range(len(problems))]
    for job in [home.submit(_set_up, m, name, problems[m], rtol) for m, home in enumerate(homes)]:
        job.result()

    def step(b: np.ndarray, x0: np.ndarray | None = None) -> np.ndarray:
        return np.stack(
            [job.result() for job in [home.submit(_solve, m, b[m], _own(x0, m)) for m, home in enumerate(homes)]]
        )

    return step


def start_processes(batch: int) -> tuple:
    """So that no set-up is charged for their imports."""
    for job in [_worker(k).submit(_start) for k in range(min(batch, threads.cores()))]:
        job.result()
    return ()


def _own(x0: np.ndarray | None, member: int) -> np.ndarray | None:
    return None if x0 is None else x0[member]


@cache
def _worker(number: int) -> ProcessPoolExecutor:
    return ProcessPoolExecutor(1, multiprocessing.get_context("spawn"))


_held: dict[int, Solve] = {}  # in a worker, by member


def _start() -> None:
    threadpool_limits(1)


def _set_up(member: int, name: str, problem: Poisson, rtol: float) -> None:
    _held[member] = _solver(name, problem, rtol)


def _solve(member: int, b: np.ndarray, x0: np.ndarray | None) -> np.ndarray:
    return _held[member](b, x0)

"""Does a CPU rival take as long in its turn, after the other libraries, as it does alone in a process?

usage: python tools/alone.py [PROCESSES]

Threaded calls differ between processes by more than the effect. So each process times one rival alone first, before
any other has run there, and then in turn with the others.
"""

import statistics
import sys
from contextlib import ExitStack, closing

import pandas as pd

from gonogo import studies
from gonogo.harness.case import Case
from gonogo.harness.worker import Worker
from gonogo.results import rounds

CHOSEN: list[tuple[str, dict, str, tuple[str, ...]]] = [
    ("fft", {"sizes": [2**16], "transforms": ["fft"]}, "fft", ("scipy", "mkl", "fftw")),
    ("solvers", {"sizes": [512], "nrhs": [16]}, "cholesky_solve", ("packed", "mkl", "inverse")),
]
TURNS = 6


def median_us(worker: Worker, case: Case, others: list[Case]) -> float:
    """Each of its turns comes after one of the others'."""
    times = []
    for turn in range(TURNS):
        if others:
            worker.run([others[turn % len(others)]], again=True)
        if (outcome := worker.run([case], again=True)[0])["status"] != "ok":
            sys.exit(f"{case.name}: {outcome['reason']}")
        times.append(rounds.of(outcome)[0]["median_us"])
    return statistics.median(times)


def times(count: int) -> pd.DataFrame:
    rows = []
    for study, parameters, workload, names in CHOSEN:
        plan = studies.plan(study, False, **parameters)
        cases = [job for job in plan.jobs if isinstance(job, Case) and job.workload.name == workload]
        cases = [case for case in cases if case.impl in names and not case.needs_gpu]
        with ExitStack() as stack:
            workers = [stack.enter_context(closing(Worker())) for _ in cases * count]
            Worker.preload(workers, plan.module, ())
            for worker, case in zip(workers, cases * count, strict=True):
                worker.open(plan)
                alone = median_us(worker, case, [])
                in_turn = median_us(worker, case, [other for other in cases if other is not case])
                rows.append((case.name, alone, in_turn, in_turn / alone))
                worker.close()
    return pd.DataFrame(rows, columns=["case", "alone", "in turn", "ratio"])


if __name__ == "__main__":
    by_case = times(int(sys.argv[1]) if sys.argv[1:] else 7).groupby("case")
    print(by_case.median().assign(least=by_case.ratio.min(), most=by_case.ratio.max()).round(2).to_string())

"""Does a CPU rival take as long in its turn, after the other libraries, as it does alone in a process?

usage: python tools/alone.py [ROUNDS]
"""

import sys
from contextlib import ExitStack, closing

import pandas as pd

from gonogo import studies
from gonogo.harness.case import Case
from gonogo.harness.worker import Worker
from gonogo.results import rounds

CHOSEN: list[tuple[str, dict, str, tuple[str, ...]]] = [
    ("fft", {"sizes": [2**16], "transforms": ["fft"]}, "fft", ("scipy", "mkl", "fftw")),
    ("solvers", {"sizes": [512], "nrhs": [16]}, "cholesky_solve", ("packed", "mkl_inverse", "inverse")),
]


def times(count: int) -> pd.DataFrame:
    rows = []
    for study, parameters, workload, names in CHOSEN:
        plan = studies.plan(study, False, **parameters)
        cases = [job for job in plan.jobs if isinstance(job, Case) and job.workload.name == workload]
        cases = [case for case in cases if case.impl in names and not case.needs_gpu]
        # Going round twice puts each rival after another one.
        turns = [("in turn", cases * 2), *(("alone", [case] * 2) for case in cases)] * count
        with ExitStack() as stack:
            workers = [stack.enter_context(closing(Worker())) for _ in turns]
            Worker.preload(workers, plan.module, ())
            for worker, (how, timed) in zip(workers, turns, strict=True):
                worker.open(plan)
                outcomes = {case.name: worker.run([case], again=True)[0] for case in timed}
                worker.close()
                ok = {name: outcome for name, outcome in outcomes.items() if outcome["status"] == "ok"}
                rows += [(name, how, rounds.of(outcome)[0]["median_us"]) for name, outcome in ok.items()]
    return pd.DataFrame(rows, columns=["case", "how", "us"])


if __name__ == "__main__":
    table = times(int(sys.argv[1]) if sys.argv[1:] else 7).pivot_table("us", "case", "how", aggfunc="median")
    print(table.assign(ratio=table["in turn"] / table["alone"]).round(2).to_string())

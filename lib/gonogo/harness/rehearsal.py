"""Fills Numba's and CuPy's caches on every core, before anything is timed. One after another, that takes minutes."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, closing

from gonogo.gpu.device import why_no_gpu
from gonogo.harness import limits, resume, threads
from gonogo.harness.case import Case, Job, SweepPlan, Workload
from gonogo.harness.progress import Progress, reporting
from gonogo.harness.worker import Worker, cached_file

_FEWEST_CORES, _MOST_WORKERS = 4, 16
_WORKER_BYTES = 2**31  # of main memory, for its libraries and a case
_SMALL_BYTES = 2**20  # a CPU rival may unroll its loops for each small size
_YIELDING = {"OMP_WAIT_POLICY": "passive", "KMP_BLOCKTIME": "0", "OPENBLAS_THREAD_TIMEOUT": "4"}  # no thread spins


def rehearse(selected: Sequence[tuple[SweepPlan, Sequence[Job]]], progress: Progress | None = None) -> None:
    """Runs what these jobs of each plan need compiled, unless an earlier run has. It records nothing."""
    count = int(min(threads.cores(), _MOST_WORKERS, limits.available_memory() / _WORKER_BYTES))
    if count < _FEWEST_CORES:
        return
    tasks, stamps = [], []
    for plan, jobs in selected:
        found, header = _tasks(jobs), resume.header(plan)
        names = [job.name for task in found for job in task]
        stamp = cached_file("compiled", __file__, header["source"], header["versions"], header["machine"], names)
        if not stamp.exists():
            tasks += [(plan, task) for task in found]
            stamps.append(stamp)
    tasks.sort(key=lambda task: (isinstance(task[1][0], Case), -len(task[1])))  # roughly, the longest first
    with ExitStack() as stack, reporting("compiling", len(tasks), progress) as advance:
        workers = [stack.enter_context(closing(Worker(variables=_YIELDING))) for _ in range(count)]
        for _ in Worker.rehearse(workers, tasks):
            advance()
    for stamp in stamps:
        stamp.touch()


def _tasks(jobs: Sequence[Job]) -> list[list[Job]]:
    """One for each implementation with its variants, which share their code, and one for each exhibit."""
    tasks = defaultdict(list)
    for job in _compiling(jobs):
        tasks[job.impl.partition("_")[0] if isinstance(job, Case) else job.name].append(job)
    return list(tasks.values())


def _compiling(jobs: Sequence[Job]) -> Iterator[Job]:
    """The first case of each code path, and of each size where that may have kernels of its own."""
    seen: dict[tuple, Workload] = {}  # the latest of each code path
    for job in jobs:
        if job.needs_gpu and why_no_gpu():
            continue
        if not isinstance(job, Case):
            yield from [job] if job.compiles else []
        elif job.implementation.library.compiles and job.workload.host_bytes <= _WORKER_BYTES:
            impl, work = job.implementation, job.workload
            is_small_rival = impl.threads == "all" and work.working_set <= _SMALL_BYTES
            by_size = impl.primary or impl.plain if job.needs_gpu else is_small_rival
            if job.code_path not in seen or (by_size and seen[job.code_path] is not work):
                yield job
            seen[job.code_path] = work

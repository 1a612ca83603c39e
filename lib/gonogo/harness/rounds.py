"""Times the cases that decide a verdict again and again, in a fresh process each time."""

from collections.abc import Callable, Collection, Generator, Iterator
from contextlib import ExitStack, closing
from itertools import groupby

from gonogo.harness import threads
from gonogo.harness.bench import Bench, run_jobs
from gonogo.harness.case import Case, Plan
from gonogo.harness.progress import Progress, reporting
from gonogo.harness.worker import Worker
from gonogo.results import record, rounds
from gonogo.results.record import Entry, Record

_LIMIT = 2 * rounds.MOST  # a case that takes the lead late needs rounds of its own, but that must end
_QUICK_US = 250  # such calls have small arrays, so a workload's can all be held at once and take turns
_CONDITIONS = ("other_cores", "stolen_cores", "gpu_disturbed", "same_process")


def next_number(stored: Record) -> int:
    return 1 + max(
        (each["round"] for case in stored.cases.values() if "samples_us" in case for each in rounds.of(case)), default=0
    )


def more_rounds(
    plan: Plan, stored: Record, names: Collection[str], threshold: float, progress: Progress | None = None
) -> Generator[Entry, None, None]:
    """The lines of further rounds for the cases `names`. The caller adds each line to `stored` before it asks for more.

    A plan that cannot be rebuilt in another process is timed in this one, and its lines say so.
    """
    with ExitStack() as stack:
        benches = None
        for number in range(first := next_number(stored), first + _LIMIT):
            due = {case["case"] for case in rounds.due(map(stored.cases.__getitem__, names), threshold)}
            if not (cases := [job for job in plan.jobs if isinstance(job, Case) and job.name in due]):
                return
            benches = benches or _benches(plan, cases, stack.enter_context)
            with (
                closing(next(benches)) as bench,
                reporting(f"{plan.study}, round {number}", len(cases), progress) as advance,
            ):
                bench.open(plan)
                for entry in run_jobs(_groups(cases, stored), bench, number, again=True):
                    yield _line(entry if plan.rebuild else entry | {"same_process": True})
                    advance()


def _benches(plan: Plan, cases: list[Case], enter: Callable) -> Iterator[Bench | Worker]:
    """Workers start several at a time, so that their imports overlap. None is used until all are idle."""
    while True:
        if not plan.rebuild:
            yield Bench()
            continue
        workers = [enter(closing(Worker())) for _ in range(min(rounds.MOST, threads.cores()))]
        Worker.preload(workers, plan.module, {case.implementation.library for case in cases})
        yield from workers


def _groups(cases: list[Case], stored: Record) -> Iterator[list[Case]]:
    """The cases that are sampled together: a workload's quick ones on one thread. The others come singly."""
    for _, of_workload in groupby(cases, lambda case: case.workload):
        together: list[Case] = []
        singly: list[Case] = []
        for case in of_workload:
            quick = rounds.of(stored.cases[case.name])[0]["median_us"] < _QUICK_US
            (together if quick and case.implementation.threads == 1 else singly).append(case)
        yield from filter(None, [together, *([case] for case in singly)])


def _line(entry: Entry) -> Entry:
    """A case that is not `ok` in any round loses its time: its line then replaces the earlier one."""
    if entry["status"] != "ok":
        return entry
    figures = {"median_us": float(f"{rounds.of(entry)[0]['median_us']:.5g}"), "samples": len(entry["samples_us"])}
    set_up = {"setup_us": entry["setup_us"]} if "rebuild_every" in entry else {}
    conditions = {key: entry[key] for key in _CONDITIONS if key in entry}
    return {"kind": record.ROUND, "case": entry["case"], "round": entry["round"]} | set_up | conditions | figures

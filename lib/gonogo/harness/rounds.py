"""Runs a round of jobs, and times the cases that decide a verdict in further rounds, each in a fresh process."""

from collections.abc import Collection, Generator, Iterable, Iterator, Sequence
from contextlib import closing, nullcontext
from functools import partial
from itertools import groupby

from gonogo.gpu.device import why_no_gpu
from gonogo.harness import clocks, threads
from gonogo.harness.bench import Bench
from gonogo.harness.case import Case, Job, SweepPlan
from gonogo.harness.progress import Progress, reporting
from gonogo.harness.worker import Worker
from gonogo.results import record, rounds
from gonogo.results.record import Entry, Record, ending

_LIMIT = 2 * rounds.MOST  # a case that takes the lead late needs rounds of its own, but that must end
_CONDITIONS = ("other_cores", "stolen_cores", "gpu_disturbed", "same_process", "thread_shortfall")


def run_jobs(
    groups: Iterable[Sequence[Job]], bench: Bench | Worker, number: int, again: bool = False
) -> Iterator[Entry]:
    """Each job's line in round `number`, as soon as its group ends. Only a later round has groups of several."""
    for group in groups:
        subjects = [job.describe() | ({"round": number} if isinstance(job, Case) else {}) for job in group]
        if group[0].needs_gpu and (reason := why_no_gpu()):
            yield from (ending(subject, status="skipped", reason=reason) for subject in subjects)
            continue
        outcomes, elapsed_us = clocks.timed(partial(bench.run, group, again))
        if len(group) > 1 and outcomes[0]["status"] != "ok":  # one by one, the culprit shows
            bench.check_device(group[0].name)
            yield from run_jobs(([job] for job in group), bench, number, again)
            continue
        for job, subject, outcome in zip(group, subjects, outcomes, strict=True):
            if "remedy" in subject and outcome["status"] in ("wrong", "failed"):
                outcome = {"status": "skipped", "reason": f"its library is broken here: {outcome['reason']}"}
            yield ending(subject, **outcome, seconds=round(elapsed_us / 1e6, 3))
            if outcome["status"] == "failed" and job.needs_gpu:
                bench.check_device(job.name)


def next_number(stored: Record) -> int:
    return 1 + max(
        (each["round"] for case in stored.cases.values() if "samples_us" in case for each in rounds.of(case)), default=0
    )


class Spares:
    """Fresh processes for a plan. They start several at a time, so that their imports overlap, and then stay idle."""

    def __init__(self, plan: SweepPlan) -> None:
        self._plan = plan
        self.ready: list[Worker] = []

    def start(self, jobs: Sequence[Job], *others: Worker) -> None:
        """Returns once they and the `others` have imported what these jobs need."""
        self.ready += [Worker(self._plan.as_written) for _ in range(min(rounds.MOST, threads.cores()))]
        libraries = dict.fromkeys(job.implementation.library for job in jobs if isinstance(job, Case))
        Worker.preload([*others, *self.ready], self._plan.module, libraries)

    def take(self, jobs: Sequence[Job]) -> Bench | Worker:
        """A plan that cannot be rebuilt in another process gets this one."""
        if self._plan.rebuild and not self.ready:
            self.start(jobs)
        bench = self.ready.pop() if self.ready else Bench()
        bench.open(self._plan)
        return bench

    def close(self) -> None:
        while self.ready:
            self.ready.pop().close()


def more_rounds(
    plan: SweepPlan,
    stored: Record,
    names: Collection[str],
    threshold: float,
    progress: Progress | None = None,
    started: Spares | None = None,
) -> Generator[Entry, None, None]:
    """The lines of further rounds for the cases `names`. The caller adds each line to `stored` before it asks for more.

    A plan that cannot be rebuilt in another process is timed in this one, and its lines say so.
    """
    with nullcontext(started) if started else closing(Spares(plan)) as spares:
        for number in range(first := next_number(stored), first + _LIMIT):
            due = {case["case"] for case in rounds.due(map(stored.cases.__getitem__, names), threshold)}
            if not (cases := [job for job in plan.jobs if isinstance(job, Case) and job.name in due]):
                return
            with (
                closing(spares.take(cases)) as bench,
                reporting(f"{plan.study}, round {number}", len(cases), progress) as advance,
            ):
                for entry in run_jobs(_groups(cases, stored), bench, number, again=True):
                    yield _line(entry if plan.rebuild else entry | {"same_process": True})
                    advance()


def _groups(cases: list[Case], stored: Record) -> Iterator[list[Case]]:
    """The cases that are sampled together: a workload's quick ones on one thread, whose arrays can all be held at once.

    The others come singly.
    """
    for _, of_workload in groupby(cases, lambda case: case.workload):
        together: list[Case] = []
        singly: list[Case] = []
        for case in of_workload:
            quick = rounds.of(stored.cases[case.name])[0]["median_us"] < rounds.QUICK_US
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

"""Measures a plan's cases one by one, and saves each as it ends."""

import os
import re
import sys
import time
import uuid
from collections.abc import Mapping, Sequence
from contextlib import nullcontext
from functools import partial
from os import PathLike
from pathlib import Path

from gonogo.gpu.device import cp, why_no_gpu
from gonogo.harness import ceilings, clocks, machine, resume, room, threads
from gonogo.harness.case import Case, Exhibit, Plan, Skip, Trial, Workload
from gonogo.harness.measure import measure
from gonogo.harness.progress import progress
from gonogo.results import folders, record, terms
from gonogo.results.record import Entry, Record
from gonogo.results.run import load, save_tables

ATTEMPT = "GONOGO_ATTEMPT"
"""Set by `gonogo report`, which holds the folder, to one name for all the sweeps and restarts of a report."""

_POOL_BYTES = 2**30


class DeviceFault(RuntimeError):
    """A CUDA error has spoilt this process's context, so only a new process can go on."""


def select(plan: Plan, only: str | None) -> list[Case | Exhibit]:
    """The cases whose names match, with their CPU rivals and exhibits; or everything."""
    if not only:
        return list(plan.jobs)
    try:
        pattern = re.compile(only)
    except re.error as error:
        raise ValueError(f"The filter {only!r} is not a regular expression: {error}") from None
    cases = [job for job in plan.jobs if isinstance(job, Case)]
    rivalled = {case.workload for case in cases if case.needs_gpu and pattern.search(case.name)}
    kept = [case for case in cases if pattern.search(case.name) or (not case.needs_gpu and case.workload in rivalled)]
    names = {case.workload.name for case in kept}
    return [*kept, *(job for job in plan.jobs if isinstance(job, Exhibit) and job.workload in names)]


def sweep(
    plan: Plan,
    folder: str | PathLike[str] | None = None,
    *,
    only: str | None = None,
    fresh: bool = False,
    threshold: float | None = None,
    share: float | None = None,
    baseline_ms: object = None,
) -> Path:
    """Measures what the folder does not hold yet, and returns the folder: a new one under results/ if None."""
    jobs = select(plan, only)
    if not jobs:
        raise ValueError(f"No case of the {plan.study} study matches {only!r}")
    given = terms.checked(threshold=threshold, share=share, baseline_ms=baseline_ms)
    folder = Path(folder) if folder else folders.new_folder()
    attempt = os.environ.get(ATTEMPT) or uuid.uuid4().hex[:8]

    with nullcontext() if ATTEMPT in os.environ else folders.exclusive(folder):
        start = time.perf_counter()
        header = resume.header(plan)
        path, held = resume.destination(folder, header, fresh)
        if held is None:
            record.create(path, header | {"ceilings": _ceilings(folder, attempt)})
            held = Record(header)
        settings = {"parameters": header["parameters"], "filter": only, "attempt": attempt}
        settings |= {"threshold": terms.THRESHOLD} | held.terms | given
        record.append(path, record.exhibit_line("sweep", settings | {"finished": False}))

        # What failed in this attempt is not tried again, or a case that kills the process would do so forever.
        entries = held.cases | held.exhibits
        done = {name for name, entry in entries.items() if entry.get("attempt") == attempt}
        same = held.sweep.get("parameters") == header["parameters"]  # an exhibit's name does not say its sizes
        done |= {name for name, entry in (entries if same else held.cases).items() if entry["status"] == "ok"}
        _measure_all(plan, [job for job in jobs if job.name not in done], path, attempt)

        seconds = round(time.perf_counter() - start, 1)
        record.append(path, record.exhibit_line("sweep", settings | {"finished": True, "seconds": seconds}))
        if path != resume.paths(folder, plan.study)[0]:
            resume.replace(folder, plan.study)
        if ATTEMPT not in os.environ:
            save_tables(load(folder), folder)
    return folder


def _ceilings(folder: Path, attempt: str) -> dict[str, float]:
    """The studies of one report share the ceilings that its first notebook measured."""
    first = resume.paths(folder, "machine")[0]
    if first.exists() and (measured := record.read(first)).sweep.get("attempt") == attempt:
        return measured.header["ceilings"]
    return ceilings.measure()


def _measure_all(plan: Plan, jobs: Sequence[Case | Exhibit], path: Path, attempt: str) -> None:
    bench = _Bench(_exhibit_bytes(plan))
    with progress(plan.study, len(jobs)) as bar:
        for job in jobs:
            subject = job.describe() | {"attempt": attempt}
            if job.needs_gpu and (reason := why_no_gpu()):
                outcome: Entry = {"status": "skipped", "reason": reason}
            else:
                record.append(path, {"kind": "started"} | subject)
                outcome, elapsed_us = clocks.timed(partial(bench.run, job))
                outcome["seconds"] = round(elapsed_us / 1e6, 3)
            record.append(path, record.ending(subject, **outcome))
            if outcome["status"] == "failed" and job.needs_gpu:
                probe_device(job.name)
            bar.update()


def _exhibit_bytes(plan: Plan) -> dict[str, int]:
    """An exhibit is taken to need as much of the host's memory as the last of its workload's cases before it."""
    latest, needs = {}, {}
    for job in plan.jobs:
        if isinstance(job, Case):
            latest[job.workload.name] = job.workload.host_bytes
        else:
            needs[job.name] = latest.get(job.workload, 0)
    return needs


class _Bench:
    """Runs jobs, and keeps a workload's trials for as long as its cases last."""

    def __init__(self, exhibit_bytes: Mapping[str, int]) -> None:
        self._exhibit_bytes = exhibit_bytes
        self._workload: Workload | None = None
        self._trials: Sequence[Trial] | Exception = ()
        self._rehearsed: set[tuple] = set()

    def run(self, job: Case | Exhibit) -> Entry:
        try:
            return self._case(job) if isinstance(job, Case) else self._exhibit(job)
        except Skip as skip:
            return {"status": "skipped", "reason": str(skip)}
        except Exception as error:
            if not room.ran_out(error):
                return {"status": "failed", "reason": f"{type(error).__name__}: {plain(error)}"}
            reason = f"not enough memory: {plain(error)}"
            if isinstance(job, Case) and not re.search(r"\d (bytes|[KMGTPE]iB)", reason):
                reason += f" (it needs more than {job.workload.footprint or job.workload.bytes:,} bytes)"
        trim_pools()  # here the error, and the arrays that its traceback held, are gone
        return {"status": "skipped", "reason": reason}

    def _exhibit(self, exhibit: Exhibit) -> Entry:
        self._workload, self._trials = None, ()
        room.insist(self._exhibit_bytes[exhibit.name])
        return {"status": "ok", "data": exhibit.make()}

    def _case(self, case: Case) -> Entry:
        work = case.workload
        if work is not self._workload:
            self._workload, self._trials = work, ()
            trim_pools()
            try:
                room.insist(work.host_bytes)
                with threads.limit(threads.cores()):
                    self._trials = work.trials()
            except Exception as error:
                self._trials = error
        if isinstance(self._trials, Exception):
            raise self._trials
        # A batch of one, say, runs other code than a larger one, so each has its first use.
        code = work.name, case.impl, *(value == 1 for value in work.params.values())
        outcome = measure(case, self._trials, rehearse=code not in self._rehearsed)
        self._rehearsed.add(code)
        if case.needs_gpu and outcome["status"] == "ok":
            cached = (work.footprint or work.bytes) <= machine.describe()["l2_bytes"]
            outcome["notes"] = ["fits in L2"] * cached + machine.disturbances()
        return outcome


def plain(error: Exception) -> str:
    """The message without folders, since runs are shared and a folder's name may be a person's."""
    return re.sub(r"(?<![\w.])/(?:[^/\s'\"]+/)+", "", " ".join(str(error).split()))[:500]


def trim_pools() -> None:
    """Blocks of earlier sizes are of no use to later ones, and would add up."""
    if why_no_gpu():
        return
    if cp.get_default_memory_pool().free_bytes() > _POOL_BYTES:
        cp.get_default_memory_pool().free_all_blocks()
    if (torch := sys.modules.get("torch")) and torch.cuda.memory_reserved() > _POOL_BYTES:
        torch.cuda.empty_cache()


def probe_device(name: str) -> None:
    try:
        clocks.wait()
    except RuntimeError as error:
        raise DeviceFault(f"{name} left the GPU unusable ({error}). Restart the kernel to go on.") from None

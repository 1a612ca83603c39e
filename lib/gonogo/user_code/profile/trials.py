"""Tries a recording's hot regions in other processes, so that nothing a trial does can reach the user's program."""

import gc
import math
import os
import signal
import sys
import time
from collections.abc import Iterator
from contextlib import chdir, closing, contextmanager
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path
from typing import NamedTuple
from unittest.mock import patch

from gonogo.gpu.device import cp
from gonogo.harness import clocks, load, threads
from gonogo.harness.case import Exhibit, SweepPlan
from gonogo.harness.worker import Worker
from gonogo.report import text
from gonogo.results import disturbance, rounds
from gonogo.user_code.port import effects, twins
from gonogo.user_code.port.finding import Finding
from gonogo.user_code.port.model import Model
from gonogo.user_code.port.trial import LONG_S, Request, Trial
from gonogo.user_code.profile.probes import FUNCTION, LOOP, STATEMENTS
from gonogo.user_code.profile.recording import Recording, Site

HOT_SHARE, _SHORTEST_S, _MOST_REGIONS = 0.02, 1e-3, 12
_TIMES_THE_PROGRAM, _EXTRA_S = 1.8, 20  # the time that all trials may take
_COMPILING_S = 240  # beyond which a trial's process is ended
_NO_TIME = "the time for trials, about twice the program’s own, ran out"
_OTHER_WORK, _TELLING_S = 10, 0.1  # a call this long, whose copy is so many times quicker, did other work than the copy
_BETTER = 1.5  # than its function, for a loop to be listed beside it


def hot_sites(recording: Recording) -> list[Site]:
    """The hottest first. Statements that only call other regions are left to those."""
    root, own_s = recording.root, dict[Site, float]()
    for node in root:
        if node.key:
            own_s[node.key] = own_s.get(node.key, 0) + (node.own_s if node.key.kind == STATEMENTS else node.seconds)
    hot = [site for site, seconds in own_s.items() if seconds >= max(HOT_SHARE * root.seconds, _SHORTEST_S)]
    hot.sort(key=lambda site: -site.seconds)
    kept = [site for site in hot if not site.within][:_MOST_REGIONS]
    return [site for site in hot if site in kept or site.within in kept]


@dataclass
class Trials:
    recording: Recording
    model: Model
    threshold: float
    measures: bool
    findings: dict[Site, Finding] = field(default_factory=dict)
    start_up_s: float = 0  # CUDA's

    def run(self, sites: list[Site], worker: Worker) -> None:
        """The first round is in `worker`, and each later one in a new process."""
        self._deadline = time.perf_counter() + _TIMES_THE_PROGRAM * self.recording.root.seconds + _EXTRA_S
        for site in self._in_order(sites):
            self.findings[site] = Finding.untried(site.why_untried) if site.why_untried else self._try(worker, site)
        self.findings = {site: found for site, found in self.findings.items() if self._adds_something(site)}
        round_s = 0.0
        for _ in range(rounds.FEWEST - 1):
            close = [site for site, finding in self.findings.items() if finding.wants_rounds(self.threshold)]
            if not close or (start := time.perf_counter()) + round_s > self._deadline:
                break
            with closing(Worker()) as fresh:
                for site in close:
                    if (again := self._try(fresh, site)).basis == "measured":
                        self.findings[site] = again
            round_s = time.perf_counter() - start

    def _in_order(self, sites: list[Site]) -> Iterator[Site]:
        """The quick trials first. A function's loop stands in for a function that is long, or has no verdict."""
        inner = [site for site in sites if site.within]
        long = [site for site in sites if site.samples and site.sample.seconds > LONG_S and site.kind != LOOP]
        yield from (site for site in sites if site not in inner and site not in long)
        unknown = [site for site, found in self.findings.items() if found.basis == "unknown"]
        yield from (site for site in inner if site.within in long or site.within in unknown)
        yield from long

    def _adds_something(self, site: Site) -> bool:
        if not site.within or (function := self.findings[site.within]).basis == "unknown":
            return True
        return self.findings[site].speedup > _BETTER * max(function.speedup, 1)

    def _try(self, worker: Worker, site: Site) -> Finding:
        sample, left_s = site.sample, self._deadline - time.perf_counter()
        if left_s < (0 if site.kind == LOOP else sample.seconds):
            return Finding.untried(_NO_TIME)
        request = Request(
            *(sample.folder, sample.seconds, self.threshold, site.kind == LOOP, site.unused),
            typical_s=partial(sample.typical_s, site.bins, site.counts) if site.kind == FUNCTION else None,
            busy_cores=sample.processor_s / sample.seconds,
            earlier=self.findings.get(site),
        )
        # Nothing shows what compiled code writes, so at least a relative path leads nowhere that matters.
        own = sample.working_folder
        folder = own if site.reads_files and own and own.is_dir() else sample.folder
        surroundings = _Surroundings(folder, self.recording.path, sample.command_line, sample.environment)
        rebuild = partial(_plan, request, self.model, self.measures, left_s, surroundings)
        worker.open(plan := replace(rebuild(), rebuild=rebuild))
        start_up, outcome = (worker.run([job])[0] for job in plan.jobs)
        self.start_up_s = max(self.start_up_s, seconds := start_up.get("data", 0))
        if outcome["status"] != "ok":
            worker.close()
            return Finding.untried(f"its trial failed: {outcome['reason'].replace(' during this case', '')}")
        if self.measures and outcome["data"].basis == "unknown":
            worker.check_device(site.name)
        self._deadline += 0 if request.earlier else outcome["data"].compile_s + seconds
        return outcome["data"]


class _Surroundings(NamedTuple):
    """What a region may read of its process, beside the variables that its copy holds."""

    folder: Path
    path: list[str]
    command_line: list[str]
    environment: dict[str, str]

    @contextmanager
    def entered(self) -> Iterator[None]:
        sys.path += [entry for entry in self.path if entry not in sys.path]
        sys.argv = list(self.command_line)
        with chdir(self.folder), patch.dict(os.environ, self.environment):
            yield


def _plan(request: Request, model: Model, measures: bool, left_s: float, surroundings: _Surroundings) -> SweepPlan:
    trial = partial(_guarded_trial, request, model, measures, left_s, surroundings)
    jobs = [Exhibit("start", _start_cuda if measures else float), Exhibit("trial", trial)]
    return SweepPlan("profile", __name__, {}, {}, jobs)


def _start_cuda() -> float:
    return clocks.wall_us(clocks.waited(lambda: cp.empty(1))) / 1e6


def _refuse(effect: str) -> None:
    if effect != effects.READS:
        raise twins.Untried(effect)


def _guarded_trial(
    request: Request, model: Model, measures: bool, left_s: float, surroundings: _Surroundings
) -> Finding:
    """The guard stops a port that takes another path than the program did, and meets an effect there."""
    cpu_load, on_gpu = load.CpuLoad(), load.gpu_disturbance() if measures else ""
    trial = Trial(request, model, twins.CuPy() if measures else None, time.perf_counter() + left_s)
    signal.alarm(math.ceil(2 * max(left_s, request.seconds) + _COMPILING_S))
    with open(os.devnull, "w") as nowhere:  # noqa: PTH123
        os.dup2(nowhere.fileno(), sys.stderr.fileno())  # the program has said it once. This process serves trials alone
    with surroundings.entered(), effects.watching(_refuse):
        found = trial.finding()
        del trial
        gc.collect()  # or its arrays would lie beside the next trial's. Finalizers run now, under the guard
    signal.alarm(0)
    assert found
    if request.seconds > max(_OTHER_WORK * found.again_s, _TELLING_S):
        times = f"{text.duration(1e6 * found.again_s)}, where the program took {text.duration(1e6 * request.seconds)}"
        return Finding.untried(f"run again on its copy it took {times}, so its work depends on something else")
    if found.basis != "measured":
        return found
    now = disturbance.of_cpu(cpu_load.figures(), threads.cores()), on_gpu or load.gpu_disturbance()
    return replace(found, disturbed=now) if any(now) else found

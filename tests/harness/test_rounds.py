"""Rounds run in fresh processes, and what happens to a case in one reaches the verdict."""

import gc
import os
import time
from contextlib import closing
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np
import psutil
import pytest

import gonogo
from gonogo.harness import bench, energy
from gonogo.harness import placement as where
from gonogo.harness.case import Implementation, Skip, caveat
from gonogo.harness.rounds import run_jobs
from gonogo.harness.sweep import sweep
from gonogo.harness.worker import Worker
from gonogo.report import sections
from gonogo.results import rounds
from gonogo.results.verdicts import DEFAULT_ONLY, SAME_PROCESS
from gonogo.user_code import cases
from tests.facts import stating
from tests.harness import stand_in
from tests.harness.test_measure import cpu_impl, double, doubling, gpu_impl, plan_of, raising
from tests.results.simulated import case, run_of


def slow_double(x):
    deadline = time.perf_counter() + 1.1e-3
    while time.perf_counter() < deadline:
        pass
    return 2 * x


def noting_plan(log, wrong_from=99):
    """Its set-ups note their process. The port is wrong from the `wrong_from`th process on."""
    stand_in.install() if log.with_suffix(".parent").read_text() != str(os.getpid()) else None

    def set_up(name, step):
        assert gc.isenabled()  # a worker turns it off for its imports
        with log.open("a") as file:
            print(name, os.getpid(), file=file)
        late = name == "port" and len(processes(log)[name]) >= wrong_from
        return np.zeros_like if late else step

    work = doubling()
    jobs = [work.case(Implementation("port", "gpu"), where.RESIDENT, partial(set_up, "port", double))]
    for name, step in (("rival", slow_double), ("far", lambda x: time.sleep(0.01) or 2 * x)):
        jobs.append(work.case(Implementation(name, "cpu"), where.CPU, partial(set_up, name, step)))
    return plan_of({}, jobs=jobs, rebuild=partial(noting_plan, log, wrong_from))


def processes(log):
    pairs = [line.split() for line in log.read_text().splitlines()]
    return {name: {pid for other, pid in pairs if other == name} for name, _ in pairs}


@pytest.fixture
def log(tmp_path, monkeypatch):
    stand_in.install(monkeypatch.setattr)
    monkeypatch.setattr(rounds, "_FAR", 1e-9)  # or this machine's noise would set the number of rounds
    (tmp_path / "log.parent").write_text(str(os.getpid()))
    return tmp_path / "log"


@pytest.mark.end_to_end
def test_the_deciding_cases_are_timed_in_fresh_processes_and_an_interrupted_sweep_resumes(log, tmp_path):
    def interrupt(name, done, total):
        if name == "toy, round 3":
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        sweep(noting_plan(log), tmp_path, progress=interrupt)
    assert gonogo.load(tmp_path).verdicts[["verdict", "rounds"]].to_numpy().tolist() == [["UNCLEAR", 2]]
    with closing(Worker()) as worker:
        run = gonogo.load(sweep(noting_plan(log), tmp_path, bench=worker))
    assert {name: len(pids) for name, pids in processes(log).items()} == {"port": 3, "rival": 3, "far": 1}
    assert run.timings.rounds.tolist() == [3, 3, 1]
    assert run.verdicts[["rounds", "reason", "caveats"]].to_numpy().tolist() == [[3, "", ""]]


@pytest.mark.end_to_end
def test_a_case_that_is_wrong_in_a_later_round_loses_its_time(log, tmp_path):
    run = gonogo.load(sweep(noting_plan(log, wrong_from=2), tmp_path))
    assert run.timings.status.tolist() == ["wrong", "ok", "ok"] and run.verdicts.empty


@pytest.mark.end_to_end
def test_the_energy_gets_a_process_of_its_own_and_none_is_left_running(log, tmp_path):
    before = set(psutil.Process().children())
    with closing(Worker()) as worker:
        run = gonogo.load(sweep(replace(noting_plan(log), declared={"headline": {}}), tmp_path, bench=worker))
        assert set(psutil.Process().children()) <= before
    assert {name: len(pids) for name, pids in processes(log).items()} == {"port": 4, "rival": 3, "far": 1}
    assert energy.NO_COUNTER in sections.verdicts(run)


def with_a_stand_in(content):
    stand_in.install()
    return cases.cloudpickle.loads(content).plan()


@pytest.mark.end_to_end
@pytest.mark.parametrize("gpu", [False, pytest.param(True, marks=pytest.mark.gpu)])
def test_decide_uses_fresh_processes_where_it_can_and_says_where_it_cannot(gpu, monkeypatch):
    if not gpu:
        stand_in.install(monkeypatch.setattr)
        monkeypatch.setattr(cases, "_unpickled_plan", with_a_stand_in)
    ask = partial(gonogo.decide, cpu=slow_double, inputs=lambda n, rng: rng.random(n), sizes=[8], threshold=1000)
    run = ask(gpu=lambda x: x + x)
    assert (run.verdicts.rounds >= 3).all() and stating(repr(run), run.verdicts.rounds.min(), "processes")
    assert SAME_PROCESS not in repr(run)
    with Path(__file__).open("rb", buffering=0) as unsendable:
        run = ask(gpu=lambda x: unsendable and x + x)
    assert (run.verdicts.rounds >= 3).all() and SAME_PROCESS in repr(run)


class Missing(where.Library):
    remedy = "pip install quick"

    def load(self):
        raise Skip("it is not installed")


class Present(where.Library):
    remedy = "pip install quick"


@pytest.mark.parametrize(
    ("library", "step"), [(Missing(), double), (Present(), raising(OSError("bad"))), (Present(), np.zeros_like)]
)
def test_a_missing_or_broken_rival_is_skipped_and_the_verdict_says_so(library, step, monkeypatch, tmp_path):
    stand_in.install(monkeypatch.setattr)
    work = doubling()
    jobs = [
        work.case(gpu_impl("port"), where.RESIDENT, lambda: double),
        work.case(Implementation("plain_serial", "cpu"), where.CPU, lambda: slow_double),
    ]
    run = gonogo.load(sweep(plan_of({}, jobs=[*jobs, *work.on_cpu("tuned", lambda: step, library=library)]), tmp_path))
    assert set(run.timings.status[2:]) == {"skipped"} and not run.record.faults
    for place in ((tmp_path / "verdicts.csv").read_text(), sections.verdicts(run)):
        assert stating(place, DEFAULT_ONLY, "pip install quick")


def test_a_rivals_own_caveat_reaches_the_verdict():
    work = doubling()
    rival = work.case(cpu_impl("rival"), where.CPU, lambda: caveat("planning was cut off") or double)
    (line,) = run_jobs([[rival]], bench.Bench(), 1)
    port = case("gonogo", "host", 8, 0.001, workload="double")
    assert "planning was cut off" in run_of([line, port]).verdicts.caveats[0]

"""Verdicts rest on rounds in fresh processes: who is timed again, the interval, and what makes a verdict UNCLEAR."""

import os
import subprocess
import sys
import time
from contextlib import closing
from functools import partial
from pathlib import Path

import numpy as np
import pytest

import gonogo
from gonogo.gpu.device import cp
from gonogo.harness import bench, ceilings, load, threads
from gonogo.harness import placement as where
from gonogo.harness.case import Implementation, Skip, caveat
from gonogo.harness.measure import measure
from gonogo.harness.rounds import run_jobs
from gonogo.harness.sweep import sweep
from gonogo.harness.worker import Worker
from gonogo.report import sections
from gonogo.results import rounds
from gonogo.results.disturbance import of_cpu
from gonogo.user_code import cases
from tests.harness import stand_in
from tests.harness.test_measure import cpu_impl, double, doubling, gpu_impl, plan_of, raising
from tests.results.simulated import CEILINGS, case, in_rounds, run_of


def pair(cpu_us, gpu_us, cpu=(), gpu=()):
    return [
        in_rounds("scipy_serial", "cpu", 1, cpu_us, **dict(cpu)),
        in_rounds("gonogo", "host", 1, gpu_us, **dict(gpu)),
    ]


def verdicts_with_noise(noise, count=300, shared=0.0):
    """The true speed-up is 3. Each process is off by `noise`, and each round by `shared` on both sides."""
    rng, found = np.random.default_rng(0), []
    for n in range(count):
        both = np.exp(shared * rng.standard_normal(5))
        for impl, placement, us in (("a", "cpu", 300), ("b", "cpu", 303), ("gonogo", "host", 100)):
            found.append(in_rounds(impl, placement, n, us * both * np.exp(noise * rng.standard_normal(5))))
    return run_of(found).verdicts


def test_the_interval_covers_the_truth_and_narrows_as_the_variance_falls():
    widths = []
    for noise in (0.1, 0.01, 0.001):
        verdicts = verdicts_with_noise(noise)
        assert ((verdicts.low <= 3) & (verdicts.high >= 3)).mean() >= 0.92
        widths.append(np.log(verdicts.high / verdicts.low).median())
    assert widths[0] > 8 * widths[1] > 64 * widths[2] > 0


def test_what_slows_a_whole_round_cancels():
    verdicts = verdicts_with_noise(0.001, 20, shared=0.3)
    assert (verdicts.high / verdicts.low).max() < 1.02


def test_tight_samples_do_not_hide_the_spread_between_processes():
    (row,) = run_of(pair([220, 180, 260, 200, 240], [100] * 5)).verdicts.itertuples()
    assert (row.verdict, row.speedup, row.rounds) == ("UNCLEAR", 2.2, 5) and row.low < 2


@pytest.mark.parametrize(
    ("rival", "us", "close"), [("scipy", 55, True), ("scipy_serial", 35, False), ("scipy", 65, False)]
)
def test_a_narrow_go_over_threads_is_a_close_call(rival, us, close):
    run = run_of([in_rounds(rival, "cpu", 1, [us] * 5), in_rounds("gonogo", "host", 1, [10] * 5)])
    assert run.verdicts[["verdict", "close"]].values.tolist() == [["GO", close]]


@pytest.mark.parametrize(
    ("serial_us", "threaded_us", "gpu_us", "marked"),
    [
        (8000, 4000, 1000, True),
        (8000, 1500, 600, False),  # it scales well
        (8000, 4000, 400, False),  # even perfect scaling would leave a GO
        (800, 400, 100, False),  # too short a call
    ],
)
def test_a_go_that_better_scaling_could_end_says_so(serial_us, threaded_us, gpu_us, marked):
    run = run_of([*pair([serial_us] * 5, [gpu_us] * 5), in_rounds("scipy", "cpu", 1, [threaded_us] * 5)])
    (row,) = run.verdicts.itertuples()
    assert (row.verdict, "scales better" in row.caveats) == ("GO", marked)


def test_too_few_rounds_give_no_go():
    for count in (1, 4):
        (row,) = run_of(pair([900] * count, [100] * count)).verdicts.itertuples()
        assert (row.verdict, row.reason) == ("UNCLEAR", f"only {count} of 5 rounds were timed")


def test_rounds_go_to_contenders_and_more_go_to_close_verdicts():
    def due(*entries):
        return {entry["impl"] for entry in rounds.due(entries, 2)}

    others = [
        in_rounds("near", "cpu", 1, [1300]),
        in_rounds("far", "cpu", 1, [1700]),
        in_rounds("cupy", "host", 1, [500]),
    ]
    assert due(*pair([1000], [100]), *others) == {"scipy_serial", "near", "gonogo"}
    assert due(*pair([1000] * 5, [100] * 5), *others) == due(*pair([900] * 8, [100] * 8)) == set()
    assert due(*pair([900] * 7, [100] * 7)) == {"scipy_serial", "gonogo"}  # a quick call
    assert due(*pair([210] * 5, [100] * 5)) == due(*pair([210] * 9, [100] * 9)) == {"scipy_serial", "gonogo"}
    assert due(*pair([210] * 10, [100] * 10)) == due(pair([1], [1])[0]) == set()
    assert due(*pair([1000, 2000] * 4, [100] * 8)) and not due(*pair([1000, 2000] * 5, [100] * 10))  # a wide interval
    assert "late" in due(*pair([1000] * 5, [100] * 5), in_rounds("late", "cpu", 1, [900]))


BUSY, SHARED = {"other_cores": 3}, {"gpu_disturbed": "another process is using the GPU"}


@pytest.mark.parametrize(
    ("cpu_us", "cpu", "gpu", "verdict", "reason"),
    [
        (500, BUSY, BUSY, "UNCLEAR", "kept the CPU busy"),
        (500, {"stolen_cores": 2}, {}, "UNCLEAR", "hypervisor"),
        (500, {"other_cores": 0.2}, {}, "GO", ""),
        (50_000, BUSY, BUSY, "GO", ""),  # even 8 idle cores would not do
        (500, {}, SHARED, "GO", ""),  # an idle GPU would only do better
        (100, {}, SHARED, "UNCLEAR", "using the GPU"),
        (100, {}, {"gpu_disturbed": "clocks throttled: heat"}, "UNCLEAR", "throttled"),
        (100, BUSY, BUSY, "UNCLEAR", "kept the CPU busy"),
        (15, {}, SHARED, "NO-GO", ""),  # under two launches
    ],
)
def test_a_disturbance_makes_a_verdict_unclear_only_if_it_could_turn_it(cpu_us, cpu, gpu, verdict, reason):
    run = run_of(pair([cpu_us] * 5, [100] * 5, cpu, gpu))
    (row,) = run.verdicts.itertuples()
    assert row.verdict == verdict and reason in row.reason and bool(row.reason) == bool(reason)
    assert row.reason in sections.verdicts(run)


def test_other_processes_are_seen_and_our_own_work_is_not():
    def others_while(work):
        watch, deadline = load.CpuLoad(), time.perf_counter() + 0.6
        work(deadline)
        return watch.figures()

    with subprocess.Popen([sys.executable, "-c", "while True: pass"]) as other:
        figures = others_while(lambda deadline: time.sleep(0.6))
        other.kill()
    assert bool(of_cpu(figures, threads.cores())) == (len(os.sched_getaffinity(0)) == threads.cores())
    before = load._reading()
    others_while(lambda deadline: [0 for _ in iter(lambda: time.perf_counter() > deadline, True)])
    wall_s, other_s, _ = np.subtract(load._reading(), before)
    assert other_s < (len(os.sched_getaffinity(0)) - 0.2) * wall_s


def test_disturbed_ceilings_bound_nothing_and_are_not_cached(monkeypatch):
    undisturbed = ceilings.undisturbed
    stand_in.install(monkeypatch.setattr)
    monkeypatch.setattr(ceilings, "undisturbed", undisturbed)
    monkeypatch.setattr(ceilings, "why_no_gpu", str)
    monkeypatch.setattr(ceilings, "measure", lambda: CEILINGS | {"launch_us": 1411})
    monkeypatch.setattr(load, "gpu_disturbance", lambda: SHARED["gpu_disturbed"])
    ask = partial(gonogo.decide, cpu=double, inputs=lambda n, rng: rng.random(n), sizes=[8])
    run = ask()
    assert run.bounds.empty and "launch_us" not in run.record.ceilings and SHARED["gpu_disturbed"] in repr(run)
    monkeypatch.setattr(ceilings, "measure", lambda: CEILINGS)
    monkeypatch.setattr(load, "gpu_disturbance", str)
    assert set(ask().bounds.least_us) == {10}


HOG = """
import cupy
a = cupy.ones((8192, 8192), "float32")
while True:
    (a @ a).sum().get()
    print(flush=True)
"""


@pytest.mark.gpu
def test_a_process_that_works_on_the_gpu_is_seen():
    cp.zeros(1)
    with subprocess.Popen([sys.executable, "-c", HOG], stdout=subprocess.PIPE) as hog:
        hog.stdout.readline()
        found = [load.gpu_disturbance() for _ in range(3)]
        hog.kill()
    assert SHARED["gpu_disturbed"] in found


def slow_double(x):
    deadline = time.perf_counter() + 1.1e-3
    while time.perf_counter() < deadline:
        pass
    return 2 * x


def noting_plan(log, wrong_from=99):
    """Its set-ups note their process. The port is wrong from the `wrong_from`th process on."""
    stand_in.install() if log.with_suffix(".parent").read_text() != str(os.getpid()) else None

    def set_up(name, step):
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
    monkeypatch.setattr(rounds, "_WIDE", np.inf)  # or this machine's noise would set the number of rounds
    (tmp_path / "log.parent").write_text(str(os.getpid()))
    return tmp_path / "log"


@pytest.mark.slow
def test_the_deciding_cases_are_timed_in_five_processes_and_an_interrupted_sweep_resumes(log, tmp_path):
    def interrupt(name, done, total):
        if name == "toy, round 3":
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        sweep(noting_plan(log), tmp_path, progress=interrupt)
    assert gonogo.load(tmp_path).verdicts.reason.tolist() == ["only 2 of 5 rounds were timed"]
    with closing(Worker()) as worker:
        run = gonogo.load(sweep(noting_plan(log), tmp_path, bench=worker))
    assert {name: len(pids) for name, pids in processes(log).items()} == {"port": 5, "rival": 5, "far": 1}
    assert run.timings.rounds.tolist() == [5, 5, 1]
    assert run.verdicts[["rounds", "reason", "caveats"]].to_numpy().tolist() == [[5, "", ""]]


@pytest.mark.slow
def test_a_case_that_is_wrong_in_a_later_round_loses_its_time(log, tmp_path):
    run = gonogo.load(sweep(noting_plan(log, wrong_from=2), tmp_path))
    assert run.timings.status.tolist() == ["wrong", "ok", "ok"] and run.verdicts.empty


def with_a_stand_in(content):
    stand_in.install()
    return cases.cloudpickle.loads(content).plan()


@pytest.mark.slow
@pytest.mark.parametrize("gpu", [False, pytest.param(True, marks=pytest.mark.gpu)])
def test_decide_uses_fresh_processes_where_it_can_and_says_where_it_cannot(gpu, monkeypatch):
    if not gpu:
        stand_in.install(monkeypatch.setattr)
        monkeypatch.setattr(cases, "_unpickled_plan", with_a_stand_in)
    ask = partial(gonogo.decide, cpu=slow_double, inputs=lambda n, rng: rng.random(n), sizes=[8], threshold=1000)
    run = ask(gpu=lambda x: x + x)
    assert (run.verdicts.rounds >= 5).all() and "this one, and fresh ones" in repr(run)
    with Path(__file__).open("rb", buffering=0) as unsendable:
        run = ask(gpu=lambda x: unsendable and x + x)
    assert (run.verdicts.rounds >= 5).all() and "all in one process" in repr(run)


def test_a_slow_case_that_is_far_behind_gets_few_calls(monkeypatch):
    monkeypatch.setattr("gonogo.harness.measure._SLOW_US", 0)
    monkeypatch.setattr("gonogo.harness.measure._CROWDED_US", 0)
    work, calls = doubling(), []
    rival = work.case(cpu_impl("rival"), where.CPU, lambda: lambda x: calls.append(0) or 2 * x)
    assert len(measure(rival, work.trials(), best_us=1e-3)["samples_us"]) == 3 and len(calls) == 4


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
        assert "against default libraries only: run pip install quick" in place


def test_a_rivals_own_caveat_reaches_the_verdict():
    work = doubling()
    rival = work.case(cpu_impl("rival"), where.CPU, lambda: caveat("planning was cut off") or double)
    (line,) = run_jobs([[rival]], bench.Bench(), 1)
    port = case("gonogo", "host", 8, 0.001, workload="double")
    assert "planning was cut off" in run_of([line, port]).verdicts.caveats[0]


def test_a_go_shows_its_rivals_share_of_the_cpus_ceiling():
    run = run_of(pair([1000] * 5, [100] * 5, cpu={"bytes": 5 * 10**6}))
    assert run.verdicts.cpu_share.tolist() == [0.1] and "rival at 10% of its ceiling" in sections.verdicts(run)

"""The harness gives a time to right results only."""

import sys
from dataclasses import replace

import numpy as np
import nvtx
import pytest

import gonogo
from gonogo.gpu.device import cp
from gonogo.harness import placement as where
from gonogo.harness import threads
from gonogo.harness.case import Implementation, SweepPlan, Trial, Workload
from gonogo.harness.measure import measure
from gonogo.studies import checks
from tests.facts import stating

GPU_PLACEMENTS = [
    where.HOST,
    where.HOST_ONCE,
    where.PINNED,
    where.UPLOAD,
    where.DOWNLOAD,
    where.OVERLAPPED,
    where.RESIDENT,
]
PLACEMENTS = [
    pytest.param(p, id=p.name, marks=[pytest.mark.gpu] * (p is not where.CPU)) for p in [where.CPU, *GPU_PLACEMENTS]
]


def cpu_impl(name):
    return Implementation(name, "cpu", "all")


def gpu_impl(name):
    return Implementation(name, "gpu")


def doubling(n=8, check=checks.relative_l2):
    inputs = np.random.default_rng(0).random((2, n)) * 1e-29  # so small that an absolute tolerance accepts zeros
    return Workload(
        "double", "float64", {"n": n}, lambda: [Trial((x,), check(x + x), 1e-12) for x in inputs], n, 16 * n
    )


def outcome(step, placement=where.CPU, work=None):
    work = work or doubling()
    return measure(
        work.case((cpu_impl if placement is where.CPU else gpu_impl)("test"), placement, lambda: step), work.trials()
    )


def remembering():
    results = []

    def step(x):
        if not results:
            results.append(2 * x)
        return results[0]

    return step


def remembering_by_address():
    results = {}
    return lambda x: results.setdefault(id(x), 2 * x)


def spoiling(x):
    x *= 2
    return x


WRONG = {
    "zeros": lambda: lambda x: 0 * x,
    "NaN": lambda: lambda x: x * np.nan,
    "an earlier output": remembering,
    "a part": lambda: lambda x: 2 * x[:1],
}


@pytest.mark.parametrize("placement", PLACEMENTS)
def test_a_right_case_gets_samples(placement):
    result = outcome(lambda x: 2 * x, placement)
    assert result["status"] == "ok"
    assert len(result["samples_us"]) >= 6
    assert ("gpu_us" in result) == (placement is not where.CPU)


@pytest.mark.parametrize("placement", PLACEMENTS)
@pytest.mark.parametrize("fault", WRONG)
def test_a_wrong_case_gets_no_time(fault, placement):
    result = outcome(WRONG[fault](), placement)
    assert result["status"] == "wrong"
    assert "samples_us" not in result
    assert stating(result["reason"], "after" if fault == "an earlier output" else "before")


def test_a_case_that_knows_its_input_by_address_is_wrong():
    assert outcome(remembering_by_address())["status"] == "wrong"


def test_a_slow_case_has_six_samples_and_both_checks(monkeypatch):
    monkeypatch.setattr("gonogo.harness.measure._SLOW_US", 0)
    monkeypatch.setattr("gonogo.harness.measure._CROWDED_US", 0)
    calls = []
    assert len(outcome(lambda x: calls.append(x) or 2 * x)["samples_us"]) == 6
    assert len(calls) == 7
    assert outcome(remembering())["status"] == "wrong"


def test_a_case_that_spoils_its_input_is_wrong():
    assert outcome(spoiling)["status"] == "wrong"


def test_a_cpu_rival_gets_all_threads_some_and_one():
    import numba
    import scipy.fft

    work, seen = doubling(), []

    def set_up():
        seen.append((numba.get_num_threads(), scipy.fft.get_workers()))
        return lambda x: 2 * x

    for case in work.on_cpu("test", set_up):
        measure(case, work.trials())
    counts = dict.fromkeys([threads.cores(), round(threads.cores() ** 0.5)])
    assert seen == [(count, count) for count in counts if count > 1 or threads.cores() == 1] + [(1, 1)]


@pytest.mark.gpu
@pytest.mark.parametrize(
    ("placement", "phases"),
    [(where.HOST, ["upload", "compute", "download"]), (where.DOWNLOAD, ["compute", "download"])],
)
def test_one_call_has_ranges_and_the_timed_ones_no_hook(placement, phases, monkeypatch):
    ranges, hooked = [], []
    monkeypatch.setattr(nvtx, "push_range", ranges.append)
    monkeypatch.setattr(nvtx, "pop_range", lambda: None)
    outcome(lambda x: hooked.append(sys.getprofile() is not None) or 2 * x, placement)
    assert ranges == phases
    assert sum(hooked) == 1


@pytest.mark.gpu
def test_the_clock_covers_work_left_on_another_stream():
    stream, big = cp.cuda.Stream(non_blocking=True), cp.zeros(2**26)
    idle = []

    def step(x):
        idle.append(stream.done)
        with stream:
            big.fill(1)
        return 2 * x

    outcome(step, where.RESIDENT)
    assert all(idle)


def plan_of(steps, **changes):
    work = doubling()
    cases = [work.case(cpu_impl(name), where.CPU, lambda step=step: step) for name, step in steps.items()]
    return replace(SweepPlan("toy", "gonogo.studies.checks", {}, {}, cases), **changes)


def raising(error):
    def step(x):
        raise error

    return step


def double(x):
    return 2 * x


def statuses(folder):
    return gonogo.load(folder).timings.set_index("impl").status.to_dict()


def test_a_slow_case_that_is_far_behind_gets_few_calls(monkeypatch):
    monkeypatch.setattr("gonogo.harness.measure._SLOW_US", 0)
    monkeypatch.setattr("gonogo.harness.measure._CROWDED_US", 0)
    work, calls = doubling(), []
    rival = work.case(cpu_impl("rival"), where.CPU, lambda: lambda x: calls.append(0) or 2 * x)
    assert len(measure(rival, work.trials(), best_us=1e-3)["samples_us"]) == 3 and len(calls) == 4

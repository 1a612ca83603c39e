"""Compiling ahead: it runs each code path once, records nothing, and no fault in it stops a report."""

import os
from functools import partial

import pytest

from gonogo import studies
from gonogo.harness import limits, rehearsal, threads
from gonogo.harness.case import Exhibit, Implementation
from gonogo.harness.placement import CPU
from tests.harness.test_measure import double, doubling, plan_of, raising


def noting_plan(log):
    def note(name, step=None):
        with log.open("a") as file:
            print(name, file=file)
        return step

    steps = {"crash": lambda x: os._exit(1), "a": raising(OSError()), "a_serial": double, "b": double}
    jobs = [
        work.case(Implementation(name, "cpu"), CPU, partial(note, f"{name}:{work.params['n']}", step))
        for work in (doubling(8), doubling(16))
        for name, step in steps.items()
    ]
    jobs += [Exhibit(name, partial(note, name), needs_gpu=False, compiles=name == "x") for name in "xy"]
    return plan_of({}, jobs=jobs, rebuild=partial(noting_plan, log))


@pytest.mark.slow
def test_each_code_path_runs_once_whatever_the_others_do_and_never_again(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    monkeypatch.setattr(threads, "cores", lambda: 2)
    monkeypatch.setattr(rehearsal, "_FEWEST_CORES", 2)
    monkeypatch.setattr(limits, "available_memory", lambda: 2**40)
    plan, calls = noting_plan(log := tmp_path / "log"), []
    for _ in range(2):
        rehearsal.rehearse([(plan, plan.jobs)], lambda *call: calls.append(call[1:]))
        assert sorted(log.read_text().split()) == ["a:8", "a_serial:8", "b:8", "crash:8", "x"]
    assert calls[-2:] == [(4, 4), (0, 0)]


def test_gonogo_and_cupy_run_at_each_size_that_fits_the_rivals_at_small_ones_and_fftw_never(monkeypatch):
    monkeypatch.setattr(rehearsal, "why_no_gpu", str)
    jobs = studies.plan("fft", False, sides=[64, 128, 512, 4096], transforms=["fft2"]).jobs
    found = {(job.impl, job.workload.params["n"]) for task in rehearsal._tasks(jobs) for job in task}
    assert {("gonogo", 64), ("cupy", 64), ("mkl", 64)} < found and ("fftw", 64) not in found
    larger = {(impl, n) for impl, n in found if n > 64}
    on_gpu = {(impl, n) for impl in ("gonogo", "cupy") for n in (128, 512)}
    assert larger == on_gpu | {("mkl", 128), ("scipy", 128), ("scipy_inplace", 512)}

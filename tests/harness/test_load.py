"""Other work on the machine is seen, and no ceiling is taken from under it."""

import os
import subprocess
import sys
import time
from functools import partial

import numpy as np
import pytest

import gonogo
from gonogo.gpu.device import cp
from gonogo.harness import ceilings, load, threads
from gonogo.harness.machine import SHARED
from gonogo.results.disturbance import of_cpu
from tests.harness import stand_in
from tests.harness.test_measure import double
from tests.results.simulated import CEILINGS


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
    monkeypatch.setattr(load, "gpu_disturbance", lambda: SHARED)
    ask = partial(gonogo.decide, cpu=double, inputs=lambda n, rng: rng.random(n), sizes=[8])
    run = ask()
    assert run.bounds.empty and "launch_us" not in run.record.ceilings and SHARED in repr(run)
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
    assert SHARED in found

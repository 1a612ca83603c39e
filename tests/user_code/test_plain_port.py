"""Copies of calls, their traces, and trials with CuPy or with NumPy standing in for it."""

import collections
import dataclasses
import enum
import functools
import gc
import math
import shutil
import threading
import time
import tracemalloc
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
import scipy.linalg
import scipy.optimize
import scipy.sparse
import scipy.sparse.linalg
from numpy.fft import rfft
from PIL import Image
from scipy.special import erf

import gonogo
from gonogo.gpu.device import why_no_gpu
from gonogo.results import record
from gonogo.results.folders import PROJECT, RECORDED
from gonogo.user_code.port import model, operations, trial, twins
from gonogo.user_code.port.finding import Finding
from gonogo.user_code.port.replay import Replay, Stored
from gonogo.user_code.port.snapshot import Call, Snapshot
from gonogo.user_code.port.trace import Tracer
from gonogo.user_code.profile.answer import Answer, Judged
from gonogo.user_code.profile.recording import Node, Recording, Sample, Site, duration_bin
from tests.harness import stand_in

WEIGHTS, UNREAD = np.linspace(0, 1, 64), np.ones(10_000)
Pair = collections.namedtuple("Pair", "low high")


class Side(enum.Enum):
    LEFT = 1


@dataclasses.dataclass
class Plate:
    u: np.ndarray
    inner: np.ndarray
    unread: np.ndarray
    lock: object = dataclasses.field(default_factory=threading.Lock)

    @property
    def mean(self):
        return self.u.mean()

    def step(self, side=Side.LEFT):
        self.inner += side.value * np.gradient(self.u)[0][1:-1, ::-2]
        return Pair(self.mean, float(self.u.max()))


@functools.cache
def kernel(n):
    return np.exp(-np.arange(n))


def everyday(x, a, sparse):
    from scipy.linalg import cho_factor, cho_solve

    assert isinstance(x, np.ndarray) and scipy.sparse.issparse(sparse)
    with np.errstate(all="ignore"):
        y = np.where(x > 0.5, erf(x), np.float64(2) * x) * WEIGHTS + kernel(len(x))
    y[y > 1] = 1
    np.add.at(y, np.array([1, 1]), 0.5)
    history = [np.linalg.norm(y[k:]) for k in range(3)]
    solved = cho_solve(cho_factor(a), y) + scipy.linalg.solve(a, y, assume_a="pos")
    return {"spectrum": abs(rfft(sparse @ y)), "history": history, "solved": solved, "matrix": sparse.T @ sparse}


def everyday_call():
    rng = np.random.default_rng(0)
    sparse = scipy.sparse.random(64, 64, 0.1, "csr", random_state=0)
    return Call(everyday, (rng.random(64), np.ones((64, 64)) + 9 * np.eye(64), sparse), {})


def plate_call():
    u = np.random.default_rng(0).random((9, 8))
    return Call(Plate(u, u[1:-1, ::-2], UNREAD).step, (), {})


def closure_call():
    total = np.zeros(3)

    def add(depth, *scales, by):
        total[:] += by * scales[0]
        return depth and add(depth - 1, *scales, by=by)

    return Call(add, (2, 3.0), {"by": np.broadcast_to(np.ones(1), 3)})


CALLS = everyday_call, plate_call, closure_call


@pytest.fixture
def copied(tmp_path):
    def copy(call):
        Snapshot(call, math.inf).write(folder := tmp_path / str(len(list(tmp_path.iterdir()))))
        return folder

    return copy


class Twisted(twins.Port):
    """NumPy, with some functions replaced."""

    def __init__(self, **functions):
        super().__init__()
        self._functions = functions

    def function(self, name, original):
        return self._functions.get(name.rpartition(".")[2], original)


@pytest.fixture
def tried(copied, monkeypatch):
    def run(call, port=None, seconds=0.01, **facts):
        if isinstance(port, Twisted):
            stand_in.install(monkeypatch.setattr)
            monkeypatch.setattr(trial, "copies_s", lambda *_: 0)
        call = call if isinstance(call, Call) else Call(call, (np.linspace(0, 1, 1000),), {})
        return trial.Trial(trial.Request(copied(call), seconds, 2, **facts), model.load(), port).finding()

    return run


@pytest.mark.parametrize("make", CALLS)
@pytest.mark.parametrize("traced", [False, True])
def test_a_copy_gives_the_calls_own_result_and_leaves_the_original(copied, make, traced):
    call, library = make(), Tracer(model.load()) if traced else twins.Host()
    stored = Stored(copied(call))
    first, second = (Replay(stored, library)() for _ in range(2))
    expected = call.function(*call.arguments, **call.keywords)
    for got in (first, second):
        if make is everyday_call:
            for name in ("spectrum", "solved"):
                np.testing.assert_array_equal(library.own(got[name]), expected[name])
        else:
            np.testing.assert_array_equal([library.own(part) for part in got] if got else got, expected)


def test_copies_share_a_large_array_only_while_it_is_unchanged(tmp_path):
    large, small, written = np.ones(2**21), np.arange(3.0), {}

    def copy(name):
        Snapshot(Call(lambda x, y: x.sum() + y.sum(), (large, small), {}), math.inf).write(tmp_path / name, written)
        return max((tmp_path / name).iterdir(), key=lambda path: path.stat().st_size)

    first, same = copy("first"), copy("same")
    large[-1] = 2
    changed = copy("changed")
    assert same.samefile(first) and not changed.samefile(first)
    shutil.rmtree(first.parent)
    sums = [Replay(Stored(path.parent), twins.Host())() for path in (same, changed)]
    shutil.rmtree(changed.parent)
    sums.append(Replay(Stored(copy("again").parent), twins.Host())())
    assert sums == [2**21 + 3, 2**21 + 4, 2**21 + 4]


def test_a_trial_holds_few_copies_at_a_time(tried):
    call, _ = Call(lambda x: x * 2, (x := np.ones(2**21),), {}), tried(lambda x: x * 2)
    gc.disable()
    tracemalloc.start()
    try:
        assert tried(call, seconds=0.1).basis == "predicted"
        assert tracemalloc.get_traced_memory()[1] < 5 * x.nbytes
    finally:
        tracemalloc.stop()
        gc.enable()


def test_only_what_is_read_is_uploaded(tried):
    assert len(tried(plate_call()).reads) == 1
    assert len(tried(everyday_call()).reads) == 6  # x, a, WEIGHTS and the sparse matrix's three arrays


@pytest.mark.parametrize("make", CALLS)
@pytest.mark.parametrize("port", [Twisted, pytest.param(twins.CuPy, marks=pytest.mark.gpu)])
def test_a_right_port_is_measured_and_checked(tried, make, port):
    found = tried(make(), port())
    assert (found.basis, found.is_certain, found.cut_off) == ("measured", True, False), found
    assert found.speedup > 0


def in_place(x):
    x[3:] = np.sin(x[3:])


def only_prints(x):
    print(f"sum {np.sin(x).sum():.6f}")


@pytest.mark.parametrize("function", [lambda x: np.sin(x), in_place, only_prints, lambda x: [float(np.sin(x)[9])]])
def test_a_wrong_port_is_caught_wherever_its_result_goes(tried, function):
    assert tried(function, Twisted()).is_certain
    found = tried(function, Twisted(sin=lambda x: np.sin(x) * 1.0001))
    assert "the CPU" in found.differs
    assert math.isnan(replace(found, speedups=(5.0,)).speedup)


def draws(x, rng):
    return x + 1, x + rng.normal(size=len(x)) + np.random.default_rng().choice(9)


@pytest.mark.parametrize("port", [Twisted, pytest.param(twins.CuPy, marks=pytest.mark.gpu)])
def test_random_results_are_named_as_unchecked(tried, port):
    call = Call(lambda x, rng: draws(x + np.random.rand(), rng)[1:], (np.ones(9), np.random.default_rng(0)), {})  # noqa: NPY002
    found = tried(call, port())
    assert (found.differs, found.is_certain) == ("", False), found
    assert "could not check result[0]" in found.reason(2)


def test_a_slow_port_is_cut_off_with_a_figure(tried):
    def slow_sin(x):
        time.sleep(0.005)
        return np.sin(x)

    found = tried(sines, Twisted(sin=slow_sin), 0.1)
    assert (found.basis, found.cut_off) == ("measured", True)
    assert 0 < found.speedup < 1


@pytest.mark.parametrize(("raced", "given"), [(0.9, 0.9), (1.05, 1), (3, 3)])
def test_a_port_that_was_cut_off_shows_no_slight_gain(monkeypatch, tried, raced, given):
    monkeypatch.setattr(trial.Trial, "_race", lambda _: raced)
    assert tried(plate_call(), Twisted()).speedup == given


def partitions(x):
    for k in range(2000):
        if not __gonogo_more__():  # noqa: F821  # as a region's loop is compiled
            break
        x = np.partition(x, k)
    return x


def test_a_fast_port_is_timed_on_the_whole_loop_and_checked_on_its_start(tried):
    reached = []
    port = Twisted(partition=lambda x, k: reached.append(k) or x)
    found = tried(Call(partitions, (np.zeros(2**21),), {}), port, 2.0, is_loop=True)
    assert found.iterations < 2000 and max(reached) == 1999
    assert f"checked on its first {found.iterations} iterations" in found.reason(2)


def sines(x):
    for _ in range(10_000):
        x = np.sin(x)
    return x


def imports_late(x):
    exec("import tests.gpu.calls")


def until_small(x):
    while x.max() > 1e-9:
        x = x / 2


@pytest.mark.parametrize(
    ("function", "words"),
    [
        (lambda x: scipy.optimize.minimize(np.sum, x), "scipy.optimize.minimize has no GPU twin"),
        (lambda x: collections.Counter(range(999)), "Plain Python"),
        (sines, "10,000 operations on 1,000 values each: launch-bound"),
        (until_small, f"waits for a value in every iteration (line {until_small.__code__.co_firstlineno + 1})"),
        (lambda x: Image.fromarray(np.outer(x, x).astype("B")), "raised AttributeError"),
        (lambda x: np.sin(pd.Series([1.0])), "hands a pandas object to numpy.sin"),
        (imports_late, "it imports tests as it runs"),
    ],
)
def test_reasons_name_the_cause(tried, function, words):
    assert words in tried(function, seconds=1e-3).reason(2)  # which limits what a preemption can add to Python's time


def test_a_large_gain_is_not_called_launch_bound(tried):
    found = tried(sines)
    assert "mostly passes over memory" in replace(found, speedups=(50.0,), resident=50).reason(2)


def test_a_count_that_is_scaled_from_a_loops_start_is_given_as_rough(tried):
    found = tried(lambda x: [np.sin(x) for _ in range(100)], seconds=1e-4)
    assert found.reason(2).startswith("100 operations")
    assert replace(found, scale=3).reason(2).startswith("Roughly 300 operations")


def test_the_model_counts_transfers_and_overlaps_the_two_clocks(tried):
    figures, x = model.load(), np.ones(2**22)
    found = tried(Call(lambda x: x * 2, (x,), {}), seconds=2.0)
    copies_us = sum(x.nbytes / figures.ceilings[rate] / 1e3 for rate in ("upload_pageable_gbs", "download_fresh_gbs"))
    assert 1e6 * found.gpu_s == pytest.approx(copies_us, rel=0.2)
    trace = tried(sines).trace
    assert trace.total_us < trace.issue_us + trace.python_us + trace.busy_us.total() / 2


def test_another_runs_ceilings_scale_the_model(tmp_path):
    stored = record.read(RECORDED / "machine.jsonl")
    halved = stored.ceilings | {"gpu_memory_gbs": stored.ceilings["gpu_memory_gbs"] / 2}
    record.create(tmp_path / "machine.jsonl", stored.header | {"ceilings": halved})
    own, other = model.load(), model.load(tmp_path)
    assert other.borrowed == len(operations.KINDS)
    assert other.costs["elementwise"].gpu_us(1e10) == pytest.approx(2 * own.costs["elementwise"].gpu_us(1e10))
    assert model.load(PROJECT / "tests" / "format1").gpu


def answer(*regions):
    """Each region is its parent's index or None, its seconds of 10 in all, and its finding."""
    root, nodes, judged = Node(), [], []
    root.seconds = 10
    for parent, seconds, finding in regions:
        bins = collections.Counter({duration_bin(seconds): seconds})
        site = Site(
            "function", "f", "f.py", 1, [], 1, seconds, bins, bins, [Sample(None, 0, 0, seconds)], "", False, None
        )
        nodes.append((root if parent is None else nodes[parent]).add(site))
        nodes[-1].seconds = seconds
        judged.append(Judged(site, finding, 2, 16))
    return Answer("f.py", Recording(root, 0, 10, 1, None, [""]), judged, 2, 16, "measured", "", 0)


def gains(speedup, **facts):
    return Finding("measured", speedups=(speedup,) * 5, **facts)


@pytest.mark.parametrize(
    ("regions", "speedup", "verdict"),
    [
        ([(None, 9, gains(9)), (0, 8, gains(4))], 5, "GO"),  # the callee is not counted again
        ([(None, 9, gains(0.5)), (0, 8, gains(8))], 10 / 3, "GO"),
        ([(None, 9, gains(9, unchecked="x"))], 5, "LIKELY GO"),
        ([(None, 9, gains(9, differs="x"))], 1, "UNCLEAR"),
        ([(None, 9, gains(9, disturbed=("busy", "")))], 5, "UNCLEAR"),
        ([(None, 2, gains(100)), (None, 8, gains(0.1))], 1 / 0.802, "NO-GO"),
        ([(None, 2, gains(100)), (None, 6, Finding.untried("x"))], 1 / 0.802, "UNCLEAR"),
        ([(None, 1, gains(0.1))], 1, "UNCLEAR"),  # the rest is in no hot region
        ([], 1, "UNCLEAR"),  # as after a syntax error
        ([(None, 10, Finding.untried("x")), (0, 9.9, gains(0.1))], 1, "NO-GO"),
        ([(None, 10, Finding.untried("x")), (0, 9.9, gains(0.1, resident=30))], 1, "UNCLEAR"),
    ],
)
def test_the_whole_program(regions, speedup, verdict):
    found = answer(*regions)
    assert (found.speedup, found.verdict) == (pytest.approx(speedup), verdict)


def test_a_callee_without_a_verdict_was_tried_with_the_caller_that_moves():
    assert "not tried" not in answer((None, 10, gains(9)), (0, 9, Finding.untried("x"))).sentence


def test_all_cores_could_end_a_go():
    assert answer((None, 10, gains(20))).on_all_cores == pytest.approx(20 / 16)
    assert answer((None, 10, gains(20, busy_cores=16))).on_all_cores == pytest.approx(20)


def weighted(x):
    for _ in range(20):
        x = erf(x.reshape(-1, 64) * WEIGHTS + np.ones(64))
    return x


@pytest.mark.skipif(not why_no_gpu(), reason="with a GPU it measures")
def test_decide_predicts_with_no_gpu(tmp_path):
    run = gonogo.decide(cpu=weighted, gpu="auto", inputs=lambda n, rng: rng.random(n), sizes=[64, 2**16])
    assert run.untimed.verdict.tolist() == ["LIKELY NO-GO", "LIKELY GO"]
    assert run.verdicts.empty
    assert "LIKELY GO at n = 2¹⁶ (predicted" in repr(run)
    assert "not ruled out" not in repr(run)
    assert "LIKELY GO" in run.save(tmp_path).read_text()


@pytest.mark.gpu
def test_decide_ports_a_function_and_cuts_off_a_slow_one(gpu_to_ourselves):
    run = gonogo.decide(cpu=weighted, gpu="auto", inputs=lambda n, rng: rng.random(n), sizes=[2**16])
    assert set(run.timings.status) == {"ok"}
    assert set(run.verdicts.placement) == {"host", "resident"}

    def by_element(x):
        return sum(x[k] * k for k in range(len(x)))

    run = gonogo.decide(cpu=by_element, gpu="auto", inputs=lambda n, rng: rng.random(n), sizes=[10**5])
    assert run.untimed.verdict.tolist() == ["NO-GO"]


def test_decide_refuses_other_words():
    with pytest.raises(ValueError, match='function or "auto"'):
        gonogo.decide(cpu=weighted, gpu="cupy", inputs=lambda n, rng: rng.random(n), sizes=[64])

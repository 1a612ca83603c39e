"""The harness gives a time to right results only, and its sweeps lose nothing."""

import json
import sys
from dataclasses import replace

import numpy as np
import nvtx
import pytest

import gonogo
from gonogo.gpu.device import cp
from gonogo.harness import placement as where
from gonogo.harness import resume, threads
from gonogo.harness.case import Implementation, Skip, SweepPlan, Trial, Workload
from gonogo.harness.measure import measure
from gonogo.harness.resume import source_hash
from gonogo.harness.sweep import select, sweep
from gonogo.results import folders, record
from gonogo.studies import checks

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
    assert ("after timing" if fault == "an earlier output" else "before timing") in result["reason"]


@pytest.mark.parametrize("check", [checks.relative_l2, checks.relative_max, checks.mismatches])
@pytest.mark.parametrize("fault", WRONG)
def test_every_measure_of_error_rejects(fault, check):
    assert outcome(WRONG[fault](), work=doubling(check=check))["status"] == "wrong"


def test_the_backward_error_rejects():
    a, b = np.array([[2.0, 1], [1, 3]]), np.array([[1e-20, 1], [0, 2]])
    error, x = checks.backward_error(a, b), np.linalg.solve(a, b)
    assert error(x) < 1e-15
    assert error(x * [0, 1]) == 1  # a small column is not hidden by a large one
    assert np.isnan(error(x * [1, np.nan]))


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


@pytest.mark.usefixtures("no_ceilings")
class TestSweep:
    def test_goes_on_after_any_outcome(self, tmp_path):
        steps = {
            "raises": raising(OSError("cannot open /home/someone/data.bin")),
            "wrong": np.zeros_like,
            "unfit": raising(Skip("not here")),
            "huge": raising(MemoryError("8 TiB")),
            "right": double,
        }
        timings = gonogo.load(sweep(plan_of(steps), tmp_path)).timings
        assert timings.status.tolist() == ["failed", "wrong", "skipped", "skipped", "ok"]
        assert timings.median_us.notna().tolist() == [False] * 4 + [True]
        assert timings.reason[0] == "OSError: cannot open data.bin"
        assert (tmp_path / "timings.csv").read_text().count("\n") == 6

    @pytest.mark.filterwarnings("ignore::gonogo.results.run.DamagedRunWarning")
    def test_resumes_after_an_interruption_and_a_cut_line(self, tmp_path):
        with pytest.raises(KeyboardInterrupt):
            sweep(plan_of({"a": double, "b": np.zeros_like, "c": raising(KeyboardInterrupt())}), tmp_path)
        assert statuses(tmp_path) == {"a": "ok", "b": "wrong"}
        assert not gonogo.load(tmp_path).records["toy"].sweep["finished"]
        before = (tmp_path / "toy.jsonl").read_bytes()[:-9]
        (tmp_path / "toy.jsonl").write_bytes(before)

        sweep(plan_of({"a": raising(AssertionError("measured twice")), "b": double, "c": double}), tmp_path)
        assert statuses(tmp_path) == {"a": "ok", "b": "ok", "c": "ok"}
        assert (tmp_path / "toy.jsonl").read_bytes().startswith(before)

    @pytest.mark.parametrize(
        ("key", "value", "named"),
        [
            ("machine", {"id": "other"}, "the machine"),
            ("machine", {"cores": 999}, "cores"),
            ("versions", {"numpy": "0"}, "versions"),
            ("files", {"matrix": "0"}, "input file"),
            ("source", "0", "source"),
        ],
    )
    def test_refuses_to_mix_figures(self, tmp_path, key, value, named):
        path = sweep(plan_of({"a": double}), tmp_path) / "toy.jsonl"
        first, rest = path.read_text().split("\n", 1)
        header = json.loads(first)
        header[key] = header[key] | value if isinstance(value, dict) else value
        path.write_text(changed := json.dumps(header) + "\n" + rest)
        with pytest.raises(ValueError, match=f"{named}.*--fresh"):
            sweep(plan_of({"b": double}), tmp_path)
        assert path.read_text() == changed

    def test_fresh_replaces_only_when_complete(self, tmp_path):
        sweep(plan_of({"old": double}), tmp_path)
        with pytest.raises(KeyboardInterrupt):
            sweep(plan_of({"a": double, "b": raising(KeyboardInterrupt())}), tmp_path, fresh=True)
        assert statuses(tmp_path) == {"old": "ok"}
        sweep(plan_of({"a": raising(AssertionError("measured twice")), "b": double}), tmp_path)
        assert statuses(tmp_path) == {"a": "ok", "b": "ok"}
        assert [path.name for path in tmp_path.glob("toy*")] == ["toy.jsonl"]

    def test_fresh_keeps_gpu_figures_that_it_would_skip(self, tmp_path):
        path = sweep(plan_of({"a": double}), tmp_path) / "toy.jsonl"
        case = doubling().case(gpu_impl("gonogo"), where.RESIDENT, lambda: raising(Skip("no room")))
        record.append(path, record.ending(case.describe(), status="ok", samples_us=[1] * 6))
        with pytest.raises(ValueError, match=r"holds"):
            sweep(plan_of({}, jobs=[case]), tmp_path, fresh=True)
        assert statuses(tmp_path)["gonogo"] == "ok"

    def test_a_second_run_into_one_folder_is_refused(self, tmp_path):
        with folders.exclusive(tmp_path), pytest.raises(ValueError, match="Another run"):
            sweep(plan_of({"a": double}), tmp_path)

    def test_the_record_names_no_host(self, tmp_path):
        import platform

        header = resume.header(plan_of({}))
        assert platform.node() not in json.dumps(header["machine"]).split('"')


def test_a_filter_keeps_the_cpu_rivals():
    jobs = [
        case
        for work in (doubling(8), doubling(16))
        for case in (
            *work.on_cpu("cpu", list),
            work.case(gpu_impl("a"), where.HOST, list),
            work.case(gpu_impl("b"), where.HOST, list),
        )
    ]
    chosen = select(plan_of({}, jobs=jobs), "/a/.*n=16")
    assert {case.workload.params["n"] for case in chosen} == {16}
    assert [case.impl for case in chosen if case.impl != "cpu_mid"] == ["cpu", "cpu_serial", "a"]


def test_the_source_hash_follows_imports_to_kernels(tmp_path, monkeypatch):
    import shutil

    from gonogo.harness import resume

    shutil.copytree(resume._LIB / "gonogo", tmp_path / "gonogo", ignore=shutil.ignore_patterns("__pycache__"))
    monkeypatch.setattr(resume, "_LIB", tmp_path)
    before = {study: source_hash(f"gonogo.studies.{study}.cases") for study in ("vcycle", "solvers")}
    (tmp_path / "gonogo/multigrid/gpu/cycle.cu").write_text("")
    assert source_hash("gonogo.studies.vcycle.cases") != before["vcycle"]
    assert source_hash("gonogo.studies.solvers.cases") == before["solvers"]

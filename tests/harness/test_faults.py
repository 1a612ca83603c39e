"""What can go wrong in a run, each really caused: signals, failed writes, missing drivers, and too little memory."""

import os
import resource
import select
import shutil
import signal
import subprocess
import sys
import time
from contextlib import closing
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np
import pytest

import gonogo
from gonogo import studies
from gonogo.gpu.device import cp
from gonogo.harness import limits, threads
from gonogo.harness import placement as where
from gonogo.harness.case import Case, Exhibit
from gonogo.harness.sweep import sweep
from gonogo.harness.worker import Worker
from gonogo.report import markup, sections
from gonogo.request import Request
from gonogo.results import folders, record
from gonogo.results.folders import PROJECT
from tests.harness.test_measure import cpu_impl, double, doubling, gpu_impl, plan_of, raising, statuses

REPORT = ["report", "fft", "--quick", "--filter", "/scipy_serial/", "--out"]
pytestmark = pytest.mark.filterwarnings("error::gonogo.results.run.DamagedRunWarning")


def finished(folder):
    path = folder / "fft.jsonl"
    return record.read(path).cases if path.exists() else {}


def until(condition, process=None):
    deadline = time.monotonic() + 300
    while not condition():
        assert time.monotonic() < deadline and (process is None or process.poll() is None)
        time.sleep(0.01)


def in_mid_sweep(folder):
    """A report that has finished two more cases, and the process that measures them."""
    had = len(finished(folder))
    line = [sys.executable, "-m", "gonogo", *REPORT, folder]
    process = subprocess.Popen(
        line, stderr=subprocess.PIPE, text=True, preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL)
    )
    until(lambda: len(finished(folder)) >= had + 2, process)
    (worker,) = (int(path.parent.name) for path in Path("/proc").glob("[0-9]*/stat") if status(path)[1] == process.pid)
    return process, worker


def status(path):
    """A process's state and parent."""
    try:
        state, parent = path.read_text().rpartition(")")[2].split()[:2]
    except OSError:
        return "Z", 0
    return state, int(parent)


def test_a_run_survives_ctrl_c_then_kill_then_a_full_disk(command, tmp_path):
    folder, kept = tmp_path / "my résumé", {}

    def assert_nothing_is_lost_or_looks_complete():
        assert kept.items() <= finished(folder).items()
        kept.update(finished(folder))
        assert {entry["status"] for entry in kept.values()} == {"ok"}
        assert [path.name for path in folder.glob("*.html")] == []
        assert "did not finish" in next(sections.warnings(gonogo.load(folder).records["fft"]))

    for stop, code in ((signal.SIGINT, 130), (signal.SIGKILL, -9)):
        process, worker = in_mid_sweep(folder)
        os.kill(worker, signal.SIGSTOP)  # so that the sweep cannot end, nor the worker end itself
        with pytest.raises(ValueError, match="Another run is writing"):
            sweep(plan_of({"a": double}), folder)
        process.send_signal(stop)
        error = process.communicate(timeout=120)[1]
        until(lambda worker=worker: status(Path(f"/proc/{worker}/stat"))[0] == "Z")
        assert process.returncode == code and "Traceback" not in error
        assert stop == signal.SIGKILL or f"again with --out '{folder}'" in error
        assert_nothing_is_lost_or_looks_complete()

    size = (folder / "machine.jsonl").stat().st_size + 20
    result = command(*REPORT, folder, preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (size, size)))
    assert result.returncode == 1 and "Traceback" not in result.stderr
    assert f"gonogo: Cannot write {folder}/machine.jsonl: File too large. The finished" in result.stderr
    assert_nothing_is_lost_or_looks_complete()

    result = command(*REPORT, folder)
    assert result.returncode == 0, result.stderr
    assert kept.items() < finished(folder).items()
    assert "did not finish" not in (folder / "index.html").read_text()


@pytest.mark.usefixtures("no_ceilings")
def test_a_write_that_fails_in_mid_sweep_leaves_whole_lines(tmp_path):
    before = resource.getrlimit(resource.RLIMIT_FSIZE)

    def filling(x):
        resource.setrlimit(resource.RLIMIT_FSIZE, ((tmp_path / "toy.jsonl").stat().st_size + 20, before[1]))
        return 2 * x

    try:
        with pytest.raises(OSError, match=r"Cannot write .*toy.jsonl"):
            sweep(plan_of({"a": double, "b": filling}), tmp_path)
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, before)
    assert statuses(tmp_path) == {"a": "ok"}
    sweep(plan_of({"a": raising(AssertionError("measured twice")), "b": double}), tmp_path)
    assert statuses(tmp_path) == {"a": "ok", "b": "ok"}


def test_a_full_disk_leaves_the_earlier_page_and_no_part_of_the_new(tmp_path):
    (tmp_path / "index.html").write_text("earlier")
    (tmp_path / ".index.html.part").symlink_to("/dev/full")
    with pytest.raises(OSError, match=r"index.html: No space left"):
        markup.write_page(tmp_path / "index.html", "title", {}, "new")
    assert {path.name: path.read_text() for path in tmp_path.iterdir()} == {"index.html": "earlier"}


def test_runs_that_start_together_get_a_folder_each(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    assert len({folders.new_folder() for _ in range(3)}) == len(list(tmp_path.glob("results/*"))) == 3


SABOTAGE = """
import os, sys
if sys.argv == ["-c"]:  # the measuring process
    import scipy.fft
    def rfft(x, *rest, real=scipy.fft.rfft, **options):
        if x.dtype == "float32" and len(x) == 32:
            raise ZeroDivisionError("planted")
        if x.dtype == "float32" and len(x) == 64:
            os.kill(os.getpid(), 9)
        return real(x, *rest, **options)
    scipy.fft.rfft = rfft
"""


def test_a_report_goes_on_past_cases_that_raise_die_or_do_not_fit(command, tmp_path, monkeypatch):
    (tmp_path / "sitecustomize.py").write_text(SABOTAGE)
    monkeypatch.setenv("PYTHONPATH", str(tmp_path), prepend=os.pathsep)
    cases = ("--set", f"sizes=32,64,128,{2**44}", "--filter", "^rfft/scipy_serial/")
    result = command("report", "fft", *cases, "--out", tmp_path / "run")
    assert result.returncode == 1 and "2 wrong or failed" in result.stderr, result.stderr
    timings = gonogo.load(tmp_path / "run").timings
    assert timings.status.tolist() == ["failed", "failed", "ok", "skipped"]
    assert timings.reason[0] == "ZeroDivisionError: planted" and "process ended" in timings.reason[1]
    assert "bytes on the host" in timings.reason[3]
    assert "1 skipped for lack of memory" in (tmp_path / "run/index.html").read_text()


@pytest.mark.usefixtures("no_ceilings")
class TestHostMemory:
    def test_a_size_that_linux_would_grant_is_skipped_before_it_is_touched(self, tmp_path):
        size = int(limits.available_memory() // 2)
        assert np.empty(size, np.uint8).nbytes == size  # no MemoryError would have come
        large = replace(doubling(9), bytes=size, trials=lambda: pytest.fail("the inputs were made"))
        jobs = [
            large.case(cpu_impl("large"), where.CPU, list),
            Exhibit("of large", lambda: pytest.fail("the exhibit was made"), "double", needs_gpu=False),
            doubling().case(cpu_impl("small"), where.CPU, lambda: double),
            Exhibit("of small", lambda: 7, "double", needs_gpu=False),
        ]
        run = gonogo.load(sweep(plan_of({}, jobs=jobs), tmp_path))
        assert statuses(tmp_path) == {"large": "skipped", "small": "ok"}
        assert f"needs about {large.host_bytes:,} bytes" in run.timings.reason[0]
        assert [run.records["toy"].exhibit(name) for name in ("of large", "of small")] == [None, 7]

    @pytest.mark.parametrize(
        ("study", "size"),
        [("solvers", 10**7), ("chaining", 10**7), ("fft", 2**44), ("memory", 2**40), ("vcycle", 10**7)],
    )
    def test_every_study_skips_an_absurd_size(self, tmp_path, study, size):
        plan = studies.plan(study, True, sizes=[size])
        plan = replace(plan, jobs=[job for job in plan.jobs if isinstance(job, Case) and not job.needs_gpu])
        timings = gonogo.load(sweep(plan, tmp_path)).timings
        assert len(timings) and timings.reason.str.contains("bytes on the host").all()

    @pytest.mark.parametrize(
        "message", ["CUFFT_ALLOC_FAILED", "cudaErrorMemoryAllocation: out of memory", "CUSOLVER_STATUS_ALLOC_FAILED"]
    )
    def test_a_librarys_own_refusal_is_a_skip_with_bytes(self, tmp_path, message):
        timings = gonogo.load(sweep(plan_of({"a": raising(RuntimeError(message))}), tmp_path)).timings
        assert timings.status[0] == "skipped" and "more than 128 bytes" in timings.reason[0]


V1, V2 = "sys/fs/cgroup/memory/", "sys/fs/cgroup/"
CGROUPS = {
    "none": ({}, 4096),
    "a container": (
        {"proc/self/cgroup": "0::/\n", V2 + "memory.max": "900\n", V2 + "memory.current": "500\n"}
        | {V2 + "memory.stat": "anon 380\nfile 120\ninactive_file 100\nactive_file 20\n"},
        520,
    ),
    "a job's step": (
        {"proc/self/cgroup": "0::/job/step\n", V2 + "job/step/memory.max": "max\n", V2 + "job/step/memory.current": "1"}
        | {V2 + "job/memory.max": "700\n", V2 + "job/memory.current": "100\n"},
        600,
    ),
    "version 1, seen from inside": (
        {"proc/self/cgroup": "5:cpu,cpuacct:/a\n4:memory:/docker/a\n0::/\n", V1 + "memory.limit_in_bytes": "800\n"}
        | {V1 + "memory.usage_in_bytes": "300\n", V1 + "memory.stat": "inactive_file 7\ntotal_inactive_file 50\n"},
        550,
    ),
}


@pytest.mark.parametrize("name", CGROUPS)
def test_free_memory_is_the_least_of_the_machines_and_its_cgroups(name, tmp_path, monkeypatch):
    files, expected = CGROUPS[name]
    for path, text in (files | {"proc/meminfo": "MemFree:  1 kB\nMemAvailable:   4 kB\n"}).items():
        (tmp_path / path).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / path).write_text(text)
    monkeypatch.setattr(limits, "ROOT", tmp_path)
    assert limits.available_memory() == expected


CPU_V1 = "sys/fs/cgroup/cpu/"
QUOTAS = {
    "none": ({"proc/self/cgroup": "0::/\n", V2 + "cpu.max": "max 100000\n"}, 64),
    "a parent group's": ({"proc/self/cgroup": "0::/job/step\n", V2 + "job/cpu.max": "200000 100000\n"}, 2),
    "a fraction": ({"proc/self/cgroup": "0::/\n", V2 + "cpu.max": "250000 100000\n"}, 2),
    "under one core": ({"proc/self/cgroup": "0::/\n", V2 + "cpu.max": "5000 100000\n"}, 1),
    "version 1": (
        {"proc/self/cgroup": "5:cpu,cpuacct:/a\n0::/\n", CPU_V1 + "cpu.cfs_quota_us": "200000\n"}
        | {CPU_V1 + "cpu.cfs_period_us": "100000\n", CPU_V1 + "a/cpu.cfs_period_us": "100000\n"}
        | {CPU_V1 + "a/cpu.cfs_quota_us": "-1\n"},
        2,
    ),
}


@pytest.mark.parametrize("name", QUOTAS)
def test_the_cores_are_the_least_of_the_affinity_and_the_quotas(name, tmp_path, monkeypatch):
    files, expected = QUOTAS[name]
    for path, text in files.items():
        (tmp_path / path).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / path).write_text(text)
    monkeypatch.setattr(limits, "ROOT", tmp_path)
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: set(range(64)))
    assert threads.cores.__wrapped__() == expected


DRIVER = "int cuDriverGetVersion(int *version) { *version = %d; return 0; }"
WITHOUT_CUPY = "import sys; sys.modules['cupy'] = None; from gonogo.gpu.device import why_no_gpu; print(why_no_gpu())"


@pytest.mark.skipif(not shutil.which("cc"), reason="a stand-in for the driver needs a C compiler")
@pytest.mark.parametrize(
    ("version", "message"),
    [
        (0, "no NVIDIA GPU was found"),
        (11040, "the NVIDIA driver is too old: it supports CUDA 11.4"),
        (12040, "CuPy is not installed: run pip install 'cupy-cuda12x[ctk]"),
        (13000, "CuPy is not installed: run pip install 'cupy-cuda13x[ctk]"),
    ],
)
def test_no_gpu_an_old_driver_and_no_cupy_are_told_apart(version, message, tmp_path, monkeypatch):
    compiler = ["cc", "-shared", "-fPIC", "-xc", "-", "-o", tmp_path / "libcuda.so.1"]
    subprocess.run(compiler, input=DRIVER % version, text=True, check=True)
    monkeypatch.setenv("LD_LIBRARY_PATH", str(tmp_path), prepend=os.pathsep)
    assert subprocess.check_output([sys.executable, "-c", WITHOUT_CUPY], text=True).startswith(message)


NVML = """
static const int capabilities[] = {%s};
int nvmlInit_v2(void) { return %d; }
int nvmlShutdown(void) { return 0; }
int nvmlDeviceGetCount_v2(unsigned *count) { *count = sizeof capabilities / sizeof(int); return 0; }
int nvmlDeviceGetHandleByIndex_v2(unsigned index, const int **handle) {
  *handle = capabilities + index;
  return **handle ? 0 : 4;  /* no permission */
}
int nvmlDeviceGetCudaComputeCapability(const int *handle, int *major, int *minor) {
  *major = *handle / 10, *minor = *handle %% 10;
  return 0;
}
"""


@pytest.mark.skipif(not shutil.which("cc"), reason="a stand-in for the driver needs a C compiler")
@pytest.mark.parametrize(
    ("capabilities", "status", "cuda"),
    [("70", 0, 12), ("61", 0, 12), ("75", 0, 13), ("90, 61", 0, 12), ("0, 90", 0, 13), ("0, 70", 0, 12), ("70", 9, 13)],
)
def test_a_gpu_that_cuda_13_cannot_compile_for_gets_cuda_12(capabilities, status, cuda, tmp_path, monkeypatch):
    for name, source in {"libcuda.so.1": DRIVER % 13000, "libnvidia-ml.so.1": NVML % (capabilities, status)}.items():
        subprocess.run(
            ["cc", "-shared", "-fPIC", "-xc", "-", "-o", tmp_path / name], input=source, text=True, check=True
        )
    monkeypatch.setenv("LD_LIBRARY_PATH", str(tmp_path), prepend=os.pathsep)
    as_make_does = [sys.executable, "-S", PROJECT / "lib/gonogo/gpu/driver.py"]
    assert subprocess.check_output(as_make_does, text=True) == f"cuda{cuda}\n"
    assert f"cupy-cuda{cuda}x" in subprocess.check_output([sys.executable, "-c", WITHOUT_CUPY], text=True)


def test_a_value_runs_the_studies_that_take_it_and_names_the_rest():
    request = Request([], ["dtype=complex64"], True, None)
    assert [plan.study for plan in request.plans] == ["solvers", "chaining", "fft"]
    refused = dict.fromkeys(["memory", "batches"], "dtype cannot be complex64")
    assert request.left_out == refused | {"vcycle": "no parameter dtype"}
    assert [plan.study for plan in Request([], ["dtype=int32"], True, None).plans] == ["memory"]
    with pytest.raises(ValueError, match="'complex64' is not a value of dtype"):
        Request(["fft", "memory"], ["dtype=complex64"], True, None)


def too_large(x):
    return cp.empty(2 * cp.cuda.runtime.memGetInfo()[1], "uint8")


def too_large_for_the_runtime(x):
    return cp.cuda.runtime.malloc(2 * cp.cuda.runtime.memGetInfo()[1])


def stray(x):
    code = 'extern "C" __global__ void stray(unsigned long long address) { *(volatile int *)address = 1; }'
    cp.RawKernel(code, "stray")((1,), (1,), (np.uint64(8),))
    return x


def trap(x):
    cp.RawKernel('extern "C" __global__ void stop() { __trap(); }', "stop")((1,), (1,), ())
    return x


def exiting(x):
    os._exit(9)


def portable_plan(placement, *steps):
    """A plan that a worker can make again."""
    work, placed = doubling(), getattr(where, placement.upper())
    jobs = [
        work.case((cpu_impl if placed is where.CPU else gpu_impl)(f"step{k}"), placed, lambda step=step: step)
        for k, step in enumerate(steps)
    ]
    return plan_of({}, jobs=jobs, rebuild=partial(portable_plan, placement, *steps))


def leaves_a_child(pipe, x):
    subprocess.Popen(["sleep", "60"], stdout=os.open(pipe, os.O_WRONLY))
    return 2 * x


@pytest.mark.slow
def test_a_workers_children_end_with_it(tmp_path):
    os.mkfifo(pipe := tmp_path / "pipe")
    reader, plan = os.open(pipe, os.O_RDONLY | os.O_NONBLOCK), portable_plan("cpu", partial(leaves_a_child, pipe))
    with closing(Worker()) as worker:
        worker.open(plan)
        assert worker.run(plan.jobs, again=True)[0]["status"] == "ok"
    assert select.select([reader], [], [], 10)[0] and os.read(reader, 1) == b""  # no writer is left


def through_a_worker(plan, folder):
    with closing(Worker()) as worker:
        run = gonogo.load(sweep(plan, folder, bench=worker))
    assert run.record.sweep["finished"]
    return run.timings


@pytest.mark.parametrize(
    ("placement", "fatal"), [("cpu", exiting), pytest.param("resident", trap, marks=pytest.mark.gpu)]
)
@pytest.mark.slow
def test_a_fatal_case_is_failed_and_the_sweep_goes_on(placement, fatal, tmp_path):
    timings = through_a_worker(portable_plan(placement, double, fatal, double), tmp_path)
    assert timings.status.tolist() == ["ok", "failed", "ok"]


@pytest.mark.gpu
def test_the_gpu_runs_out_of_memory_and_then_faults(tmp_path):
    plan = portable_plan("resident", too_large, too_large_for_the_runtime, double, stray, double)
    timings = through_a_worker(plan, tmp_path)
    assert timings.status.tolist() == ["skipped", "skipped", "ok", "failed", "ok"], timings.reason.tolist()
    assert "bytes" in timings.reason[0] and "bytes" in timings.reason[1]
    assert "illegal" in timings.reason[3].lower()


@pytest.mark.gpu
def test_a_fault_in_the_callers_own_process_says_to_restart(tmp_path, monkeypatch):
    monkeypatch.setenv("PYTHONPATH", str(Path(__file__).parents[2]), prepend=os.pathsep)
    code = f"import sys; from {__name__} import *; sweep(portable_plan('resident', stray, double), sys.argv[1])"
    result = subprocess.run([sys.executable, "-c", code, tmp_path], capture_output=True, text=True, check=False)
    assert "left the GPU unusable" in result.stderr, result.stderr
    assert statuses(tmp_path) == {"step0": "failed"}

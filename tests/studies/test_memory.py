"""The memory study's reference, its cases and its exhibits."""

import json
from importlib import metadata
from itertools import islice
from types import SimpleNamespace

import numpy as np
import pytest

from gonogo import studies
from gonogo.gpu.device import cp
from gonogo.harness.case import Case, Skip
from gonogo.harness.measure import measure
from gonogo.memory import passes
from gonogo.memory.block import ITEMS, OPERATIONS, BlockKernels, Choice
from gonogo.studies.memory import exhibits, reference
from tests.memory.test_kernels import TYPES, by_hand, plain_number


@pytest.mark.parametrize("operation", OPERATIONS)
@pytest.mark.parametrize("dtype", TYPES)
def test_the_numpy_reference(operation, dtype):
    for items, count in zip(ITEMS, (3 * 96, 50, 1000, 1001), strict=True):
        source = reference.elements(count, dtype, 0)
        hits = np.concatenate(
            [np.resize(tile, span.stop - span.start) for span, tile in reference.hits(count, operation, 96, items)]
        )
        assert source.dtype == dtype
        assert len(hits) > count and not hits[count:].any()
        for striped in (False, True):
            output, counters = by_hand(source, operation, 96, items, striped)
            assert reference.stored(source, operation, 96, items, striped).tolist() == list(map(plain_number, output))
            assert hits[:count].tolist() == counters
            assert np.count_nonzero(output) / count > 0.4 and np.isfinite(np.array(output, float)).all()


def test_the_reference_joins_its_chunks(monkeypatch):
    source = reference.elements(2500, "uint32", 0)
    monkeypatch.setattr(reference, "_CHUNK", 500)
    assert reference.stored(source, "block_scan", 96, 2, True).tolist() == by_hand(source, "block_scan", 96, 2, True)[0]


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_the_largest_tile_of_floats_sums_exactly_in_any_order(dtype):
    sizes = abs(reference.elements(8192, dtype, 0))
    exact = sum(int(value * 2.0**60) for value in sizes.tolist())
    for order in (sizes, sizes[::-1], np.sort(sizes)):
        assert int(float(order.cumsum()[-1]) * 2.0**60) == exact


def test_floating_counters_stay_exact_and_above_zero():
    hits = 2**22 - 1
    totals = np.cumsum(list(islice(reference.increments(np.dtype("float32"), hits), 50)))
    assert (totals.min(), totals.max()) == (1, 4)
    assert totals.max() * hits <= 2**24
    with pytest.raises(Skip, match="float32"):
        reference.increments(np.dtype("float32"), 2**23 + 1)


def test_parameters_reach_the_cases():
    jobs = studies.plan("memory", False, elements="1000003", dtype="float64", block="96", trials="7", sizes="64").jobs
    cases = {job.name: job.workload for job in jobs if isinstance(job, Case)}
    prefix = "block_kernel/gonogo/resident/float64/elements=1000003/block=96/method=direct/operation="
    plain = cases[f"{prefix}no_operation/items=4"]
    assert (plain.bytes, plain.batches, plain.upstream) == (16 * 1000003, 7, {})
    assert cases[f"{prefix}atomics_no_collision/items=4"].bytes == 2 * plain.bytes
    assert cases[f"{prefix}atomics_inter_block_collision/items=4"].bytes == plain.bytes + 16 * 96 * 4
    assert cases["scale/numba/cpu/float64/kib=64"].flops == 8192


@pytest.mark.parametrize("parameters", [{"dtype": "float32"}, {"block": 128}, {"mib": 64}], ids=str)
def test_only_hipcubs_own_kernels_get_its_names(parameters):
    jobs = studies.plan("memory", False, **parameters).jobs
    assert not [job for job in jobs if job.name.startswith("block_kernel") and job.workload.upstream]


@pytest.mark.parametrize(
    ("parameters", "message"),
    [
        ({"block": 100}, "32.*1024.*100"),
        ({"block": 2048}, "1024"),
        ({"dtype": "float16"}, "float16.*float32"),
        ({"mib": 1, "elements": 5}, "mib.*elements"),
        ({"elements": 2**40}, "1099511627776"),
    ],
)
def test_a_bad_parameter_is_named(parameters, message):
    with pytest.raises(ValueError, match=message):
        studies.plan("memory", **parameters)


@pytest.mark.parametrize("dtype", ["int64", "uint32", "float64"])
def test_scale_on_the_cpu_in_other_types(dtype):
    (case,) = (job for job in studies.plan("memory", dtype=dtype, sizes=3).jobs if "numba_serial" in job.name)
    x = case.workload.trials()[0].inputs[0]
    assert (x.dtype, x.nbytes) == (dtype, 3072)
    assert np.array_equal(case.build()(x), x + x)


def test_a_tile_too_large_for_shared_memory_is_skipped():
    jobs = studies.plan("memory", dtype="float64", block=768).jobs
    (case,) = (job for job in jobs if job.name.endswith("method=transpose/operation=block_scan/items=8"))
    with pytest.raises(Skip, match=r"50688.*shared memory"):
        case.build()


@pytest.mark.gpu
@pytest.mark.parametrize("parameters", [{"mib": 1}, {"elements": 777, "dtype": "float32", "block": 32}], ids=str)
def test_the_studys_check_sees_one_wrong_element_or_counter(parameters, monkeypatch):
    name = "method=warp_transpose/operation=atomics_inter_block_collision/items=4"
    only = [Choice("warp_transpose", "atomics_inter_block_collision", 4)]
    monkeypatch.setattr("gonogo.studies.memory.cases.BlockKernels", lambda *layout: BlockKernels(*layout, only))
    (case,) = (job for job in studies.plan("memory", trials=6, **parameters).jobs if job.name.endswith(name))
    first, second = trials = case.workload.trials()
    assert measure(case, trials)["status"] == "ok"
    target, counters, total = result = case.build()(cp.asarray(first.inputs[0]))
    assert first.error(result) == 0 < second.error(result)
    assert first.error((target, counters, total + 1)) > 0
    for wrong, (array, place) in enumerate(((target, 776), (target, -1), (counters, 0), (counters, -1)), start=1):
        changed = array.get()
        changed[place] += 1
        array.set(changed)
        assert first.error(result) == wrong


@pytest.mark.gpu
def test_the_size_sweep_notices_a_missing_pass(monkeypatch):
    monkeypatch.setattr(exhibits, "_MIB_PER_LAUNCH", 4)
    assert exhibits.levels([1, 2], 0)["mib"] == [1, 2]
    shuttle = passes.shuttle
    monkeypatch.setattr(passes, "shuttle", lambda words, spare, trips: shuttle(words, spare, trips - 1))
    with pytest.raises(ArithmeticError, match=r"wrong.*1 MiB"):
        exhibits.levels([1], 0)


@pytest.fixture
def nvbench_that(tmp_path, monkeypatch):
    """Puts a script in the place of the process that runs nvbench."""

    def install(script):
        (tmp_path / "stand_in.py").write_text(f"import os, sys, time\n{script}\n")
        monkeypatch.syspath_prepend(tmp_path)
        monkeypatch.setattr(exhibits.nvbench, "__name__", "stand_in")
        monkeypatch.setattr(metadata, "version", lambda name: "0.3.0")
        monkeypatch.setitem(vars(cp), "cuda", SimpleNamespace(runtime=SimpleNamespace(getDevice=int)))

    return install


@pytest.mark.parametrize(
    ("script", "error", "message"),
    [
        ("os.kill(os.getpid(), 9)", Skip, "status -9"),
        ("raise ImportError('no /some/folder/libnvbench.so')", Skip, "status 1.*ImportError: no libnvbench.so$"),
        (f"open(sys.argv[3], 'w').write({json.dumps({'wrong_words': 4})!r})", ArithmeticError, "4 words"),
    ],
)
def test_a_failure_in_nvbench_stays_in_its_process(nvbench_that, script, error, message):
    nvbench_that(script)
    with pytest.raises(error, match=message):
        exhibits.clock_check()


def test_an_nvbench_that_hangs_is_ended(nvbench_that, monkeypatch):
    nvbench_that("time.sleep(600)")
    monkeypatch.setattr(exhibits, "_TIMEOUT_S", 0.1)
    with pytest.raises(Skip, match="finish"):
        exhibits.clock_check()


def test_without_cuda_bench_the_clock_check_is_skipped(monkeypatch):
    monkeypatch.setattr("sys.path", [])
    with pytest.raises(Skip, match="pip install"):
        exhibits.clock_check()

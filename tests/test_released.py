"""What users wrote against gonogo 0.1 still runs. released/ holds that release's notebooks, unchanged."""

import re
from importlib import import_module
from pathlib import Path

import pandas as pd
import pytest

import gonogo
from gonogo import compat, studies
from gonogo.report import memory, memory_findings
from gonogo.report.kernel import execute, kernel
from gonogo.results.folders import RECORDED
from gonogo.results.record import Record
from gonogo.results.run import Run

NOTEBOOKS = sorted(Path(__file__).with_name("released").glob("*.ipynb"))


@pytest.mark.parametrize("name", compat.MOVED_MODULES)
def test_a_moved_module_imports_by_its_old_path(name):
    assert import_module(f"gonogo.{name}") is import_module(f"gonogo.{compat.MOVED_MODULES[name]}")


def test_moved_names_are_found_and_others_are_not():
    from gonogo.results.run import with_params

    assert studies.STUDIES == ("solvers", "chaining", "fft", "memory", "vcycle")
    assert "sizes" in studies.module("fft").PARAMETERS
    assert with_params(gonogo.load(RECORDED).study("fft").timings, "n").n.max() == 2**22
    with pytest.raises(AttributeError):
        studies.NOTHING  # noqa: B018
    with pytest.raises(ImportError):
        import_module("gonogo.report.nothing")


def outputs(path, **parameters):
    with kernel() as manager:
        notebook = execute(manager, path, parameters)
    return "".join(
        output.get("data", {}).get("text/html", "") for cell in notebook.cells for output in cell.get("outputs", [])
    )


@pytest.mark.released
@pytest.mark.parametrize("path", NOTEBOOKS, ids=lambda path: path.stem)
def test_a_released_notebook_reads_and_measures(path, tmp_path, monkeypatch):
    assert len(NOTEBOOKS) == 8
    monkeypatch.chdir(tmp_path)
    if path.stem == "06_your_code":
        assert "diffuse" in outputs(path, sizes=[16, 64], run="run")
        assert "your_compiled" in gonogo.load("run").records
        return
    if path.stem == "summary":
        assert "LU factorization: GO" in outputs(path)
        gonogo.measure("fft", "run", sizes=[64], only="^fft/")
        assert "03_fft.html" in outputs(path, run="run")
        return
    read = outputs(path, measure=False)
    assert "H100" in read and "<img" in read and "no timings for this part" not in read
    assert "<table" in outputs(path, quick=True, run="run")
    measured = gonogo.load("run").records[path.stem[3:]]
    assert measured.sweep["finished"] and not measured.faults


def run_with(**exhibits):
    header = {"study": "memory", "machine": {"l2_bytes": 2**25}, "ceilings": {"launch_us": 10}}
    return Run(None, {"memory": Record(header, exhibits=exhibits)})


def kernel_rows(*rows):
    frame = pd.DataFrame(rows, columns=["operation", "method", "items", "median_us", "bytes"])
    return frame.assign(dtype="uint32", share=0.5)


def test_the_released_memory_page_explains_the_worst_choice_by_a_case_that_lacks_its_fault():
    rows = kernel_rows(
        ("no_operation", "direct", 8, 300.0, 0),
        ("no_operation", "striped", 8, 110.0, 0),
        ("no_operation", "striped", 4, 100.0, 0),
        ("block_scan", "striped", 1, 150.0, 0),
        ("block_scan", "striped", 4, 100.0, 0),
        ("custom_operation", "direct", 8, 101.0, 0),
        ("custom_operation", "striped", 8, 100.0, 0),
    )
    _, copy, scan, custom = memory_findings.choices(run_with(), rows).split("<li>")
    assert "direct with 8 items takes 300 µs, 200 µs more than striped with 4 items" in copy
    assert "32 bytes apart" in copy and "striped with 8 items takes 110 µs" in copy and "latency" not in copy
    assert "asks for only 4 at once" in scan and "striped with 4 items takes 100 µs" in scan
    assert "hardly matters" in custom


def test_the_released_memory_page_prices_each_collision():
    rows = kernel_rows(
        ("no_operation", "direct", 1, 100.0, 8e6),
        ("no_operation", "direct", 2, 80.0, 8e6),
        ("atomics_no_collision", "direct", 1, 200.0, 16e6),
        ("atomics_inter_block_collision", "direct", 1, 1000.0, 8e6),
        ("atomics_inter_block_collision", "direct", 2, 1500.0, 8e6),
    )
    _, apart, blocks = memory_findings.collision_costs(rows).split("<li>")
    assert "2 times the same kernel without atomics. That is 5 billion atomics per second, and 100% more" in apart
    assert "10 times the same kernel without atomics and 5 times the best with no collision" in blocks


def test_every_share_above_the_ceiling_gets_its_reason():
    rows = pd.DataFrame(
        [("a", "resident", 2**24, 1.5), ("b", "resident", 2**30, 1.01), ("c", "cpu", 2**20, 2), ("d", "cpu", 1, 0.99)],
        columns=["case", "placement", "bytes", "ceiling_share"],
    )
    *_, a, b, c = memory_findings.above_ceiling(run_with(), rows.assign(status="ok")).split("<tr>")
    assert "16 MiB fit in the GPU’s 32 MiB" in a and "measured copy" in b and "CPU’s caches" in c


@pytest.mark.parametrize(("harness_us", "text"), [(102.9, r"\+2.90% .* within 3%"), (96.0, "-4.00% .* more than 3%")])
def test_the_released_memory_page_judges_the_clock(harness_us, text):
    found = {"version": "1", "mib": 512, "harness_us": harness_us, "batch_us": 100.0, "cold_us": 110.0}
    found |= dict.fromkeys(["harness_launches", "batch_launches", "cold_launches"], 9)
    page = memory_findings.clock_check(run_with(nvbench={"status": "ok", "data": found}))
    assert re.search(text, page)
    assert "nvbench: no luck." in memory_findings.clock_check(
        run_with(nvbench={"status": "skipped", "reason": "no luck"})
    )


def test_a_folder_with_several_arrays_shows_the_last():
    rows = pd.DataFrame(
        [
            ("memcpy", "uint32", "mib=8"),
            ("memcpy", "uint32", "mib=16"),
            ("memcpy", "float32", "mib=16"),
            ("block_kernel", "uint32", "mib=16 block=256 method=direct"),
            ("block_kernel", "uint32", "mib=16 block=64 method=direct"),
            ("scale", "float32", "kib=64"),
        ],
        columns=["workload", "dtype", "params"],
    )
    assert [part.index.tolist() for part in memory.latest_array(rows)] == [[4], [1]]

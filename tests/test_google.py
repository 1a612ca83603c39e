"""Google Benchmark's files, in and out."""

import csv
import json
import math
import shutil

import pytest
from hypothesis import given
from hypothesis import strategies as st

import gonogo
from gonogo.results import google
from gonogo.results.folders import RECORDED
from gonogo.results.run import Run

HEADER = (
    "name,iterations,real_time,cpu_time,time_unit,bytes_per_second,items_per_second,label,error_occurred,error_message"
)
MEMCPY = "device_memory_memcpy<data_type:int,size:megabytes<int>(128)>."


def row(name, time=1.0, unit="us", **more):
    return {"name": name, "iterations": 10, "real_time": time, "cpu_time": 99.0, "time_unit": unit, **more}


def as_json(*rows):
    return json.dumps({"context": {"host_name": "secret-host", "num_cpus": 4}, "benchmarks": rows}, indent=1)


def read(tmp_path, content):
    (path := tmp_path / "b.json").write_bytes(content if isinstance(content, bytes) else content.encode())
    return Run(None, {"imported_b": google.read(path, {})}).timings.set_index("case")


def times(tmp_path, content):
    return read(tmp_path, content).median_us.to_dict()


def test_every_unit(tmp_path):
    rows = [row(unit, 2, unit) for unit in ("ns", "us", "ms", "s")]
    assert times(tmp_path, as_json(*rows)) == {"ns": 0.002, "us": 2, "ms": 2000, "s": 2e6}


@pytest.mark.parametrize("run_type", [False, True])
def test_statistics_are_not_cases(tmp_path, run_type):
    def statistics(name):
        values = {"mean": 7, "median": 5, "stddev": 1, "cv": 0.1, "max": 9, "BigO": 3, "RMS": 2}
        marks = {key: {"run_type": "aggregate", "run_name": name, "aggregate_name": key} for key in values}
        return [row(f"{name}_{key}", us, **marks[key] if run_type else {}) for key, us in values.items()]

    rows = [row("a", 1), row("a", 2), row("a", 6), *statistics("a"), *statistics("b/8"), row("running_mean", 4)]
    table = read(tmp_path, as_json(*rows))
    assert table.median_us.to_dict() == {"a": 2, "b/8": 5, "running_mean": 4}
    assert table.samples.tolist() == [3, 1, 1]


def test_errors_and_impossible_times_are_failed(tmp_path):
    rows = [row("error", 0, error_occurred=True, error_message="no device"), row("nan", math.nan), row("c", 123.0)]
    rows += [row("inf", math.inf), row("zero", 0), row("unit", 1, "h"), row("skip", 0, skipped=True), row("ok")]
    table = read(tmp_path, as_json(*rows).replace("123.0", "-nan"))
    assert table.status.tolist() == ["failed"] * 6 + ["skipped", "ok"]
    assert table.reason["error"] == "no device" and table.median_us.count() == 1


CSV = f'Run on (8 X 3000 MHz CPU s)\n{HEADER}\n"f<a, b>/8/real_time",5,1.5,9,ms,,,,,\n"g",,,,,,,,true,"no, never"\n'


@pytest.mark.parametrize(
    "content",
    [
        CSV,
        CSV.replace("\n", "\r\n\r\n").encode("utf-8-sig"),
        CSV.encode("utf-16"),
        CSV.replace(", ", "|").replace(",", ";").replace("|", ", ").replace("1.5", "1,5"),
        "[HIP] Device name: {x}\n"
        + as_json(
            row("f<a, b>/8/min_warmup_time:0.500/manual_time", 1.5, "ms"),
            row("g", 0, error_occurred=True, error_message="no, never"),
        )
        + "\nDone\n",
    ],
)
def test_what_surrounds_the_results_does_not_matter(tmp_path, content):
    table = read(tmp_path, content)
    assert (table.median_us["f<a, b>/8"], table.reason["g"], len(table)) == (1500, "no, never", 2)


def test_benchmarks_that_differ_only_in_their_clock_stay_apart(tmp_path):
    assert times(tmp_path, as_json(row("a", 1), row("a/real_time", 2))) == {"a": 1, "a/real_time": 2}


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("", "neither JSON nor a CSV header"),
        (as_json(row("a"))[:-9], "cut off or damaged at line"),
        (as_json(), "no benchmark"),
        ('{"benchmarks": [3]}', "benchmark 1 has no name"),
        (f"{HEADER}\na,5,1", "line 2"),
        (f'{HEADER}\na,5,"1,234",1,ns', "'1,234' is not a plain number"),
    ],
)
def test_a_bad_file_is_refused_with_its_cause(tmp_path, content, message):
    with pytest.raises(ValueError, match=f"b.json.*{message}"):
        read(tmp_path, content)


VALUES = st.recursive(st.none() | st.booleans() | st.floats() | st.integers() | st.text(), st.lists, max_leaves=3)
KEYS = st.sampled_from([*row(""), "run_type", "run_name", "error_occurred", "bytes_per_second", "aggregate_name"])


@given(st.dictionaries(KEYS, VALUES), st.sampled_from([None, CSV]), st.integers(0, 300), st.binary(max_size=3))
def test_any_damage_gives_times_or_a_clear_error(tmp_path_factory, changes, text, place, junk):
    content = (text or as_json(row("a") | changes)).encode()
    try:
        table = read(tmp_path_factory.mktemp("any"), content[:place] + junk + content[place:])
    except ValueError as error:
        assert "as Google Benchmark results: " in str(error)
    else:
        assert ((table.status == "ok") == table.median_us.between(0, 1e18, "neither")).all()


@pytest.mark.parametrize("name", [MEMCPY, "Memcpy<int,megabytes<int>(128)>"])
def test_hipcubs_ten_launches_and_single_count_are_converted(tmp_path, name):
    # Ten copies of 128 MiB in 1 ms.
    timed = row(f"{name}/iterations:5/manual_time", 1, "ms", bytes_per_second=10 * 2**27 / 1e-3)
    assert read(tmp_path, as_json(timed)).loc[MEMCPY, ["median_us", "bytes"]].tolist() == [100, 2**28]


def test_export_speaks_hipcubs_units_and_import_undoes_them(cli, tmp_path):
    shutil.copy(RECORDED / "memory.jsonl", tmp_path)
    ours = gonogo.load(tmp_path).timings
    status, text, _ = cli("export", tmp_path)
    medians = {own["run_name"]: own for own in json.loads(text)["benchmarks"] if own["run_type"] == "aggregate"}
    assert status == 0 and len(medians) == len(ours)
    for twin in ours[ours.upstream != ""].drop_duplicates("upstream", keep=False).itertuples():
        assert medians[twin.upstream]["real_time"] == pytest.approx(10 * twin.median_us)
        assert medians[twin.upstream]["bytes_per_second"] == pytest.approx(2**27 / (twin.median_us * 1e-6))

    (tmp_path / "out.json").write_text(text)
    assert cli("import", tmp_path / "out.json", "--out", tmp_path / "back")[0] == 0
    assert gonogo.load(tmp_path / "back").timings.median_us.tolist() == pytest.approx(ours.median_us.tolist())
    status, text, _ = cli("compare", tmp_path, tmp_path / "back")
    assert status == 0 and f"no change; {len(ours)} cases" in text


def test_export_of_one_implementation_takes_the_upstream_names(cli):
    names = {own["run_name"] for own in json.loads(cli("export", RECORDED, "--impl", "cupy")[1])["benchmarks"]}
    assert "BM_GpuLLT_Solve_Host/4096/1" in names and not any("/gonogo/" in name for name in names)
    status, _, error = cli("export", RECORDED, "--impl", "eigen")
    assert status == 2 and "Choose from" in error


def test_eigens_results_stand_beside_ours_with_no_verdict(cli, tmp_path):
    ours = gonogo.load(RECORDED).timings.set_index("case").median_us["fft/gonogo/host/complex64/n=65536"]
    rows = [row("BM_GpuFFT_1D_C2C_Fwd/65536/real_time", 4 * ours), row("BM_CpuLU_Compute/64", 900)]
    (tmp_path / "eigen.json").write_text(as_json(*rows, row("BM_GpuLU_Compute_Host/64")))
    assert cli("import", tmp_path / "eigen.json", "--out", tmp_path / "run")[0] == 0
    run, page = gonogo.load(tmp_path / "run"), (tmp_path / "run/index.html").read_text()
    assert run.timings.upstream[0] == "BM_GpuFFT_1D_C2C_Fwd/65536" and run.verdicts.empty
    assert '<div class="figure">4</div></td></tr>' in page and "recorded on another machine" in page
    assert not any("secret-host" in path.read_text() for path in (tmp_path / "run").iterdir())
    status, text, _ = cli("compare", RECORDED, tmp_path / "run")
    assert status == 1 and "slower  BM_GpuFFT_1D_C2C_Fwd/65536  4× the time" in text and "gone" not in text


def test_a_name_stays_text(cli, tmp_path, page_faults):
    (tmp_path / "a b.json").write_text(as_json(*map(row, ["<b>x</b>", "$x_1$", r"$\frac$", "=1+1", "w" * 300])))
    assert cli("import", tmp_path / "a b.json", "--out", tmp_path / "run")[0] == 0
    assert "&lt;b&gt;x&lt;/b&gt;" in (page := (tmp_path / "run/index.html").read_text()) and "<b>x" not in page
    with (tmp_path / "run/timings.csv").open() as file:
        assert [own["case"] for own in csv.DictReader(file)][:4] == ["<b>x</b>", "$x_1$", r"$\frac$", "'=1+1"]
    assert page_faults(tmp_path / "run") == []


def test_import_replaces_no_other_file(cli, tmp_path):
    for time, status in ((1, 0), (1, 0), (2, 2)):
        (tmp_path / "b.json").write_text(as_json(row("a", time)))
        assert cli("import", tmp_path / "b.json", "--out", tmp_path / "run")[0] == status
    assert gonogo.load(tmp_path / "run").timings.median_us.tolist() == [1]

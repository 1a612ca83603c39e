"""The commands: their arguments, exit statuses and streams."""

import csv
import os
import pty
import re
import shutil
import subprocess
import sys

import pytest

import gonogo
from gonogo.results import folders
from gonogo.results.folders import PROJECT, RECORDED
from tests.facts import figures, stating


@pytest.mark.parametrize(
    ("arguments", "facts"),
    [
        ("report solver", ["'solver'", "'solvers'"]),  # of the choices, only the nearest is quoted
        ("report --set szies=64", ["'szies'", "'sizes'"]),
        ("report fft --set matrix=a.mtx", ["matrix", "fft"]),
        ("report --set sizes=64,big", ["sizes", "whole", "big"]),
        ("report --set dtype=flaot32", ["'flaot32'", "'float32'"]),
        ("report --set threshold=-1", ["threshold", "positive"]),
        ("report --set matrix=missing.mtx", ["missing.mtx", "No such file"]),
        ("report --filter (", ["regular expression"]),
        ("report --filter nothing", ["nothing", "gonogo cases"]),
        ("report --quick --full", ["--quick", "--full"]),
        ("report --set share=40", ["share", "40%"]),
        ("report --set baseline_ms=n:3", ["baseline_ms", "sizes"]),
        ("render . --set shar=0.4", ["'shar'", "'share'"]),
        ("compare missing other", ["folder", "missing"]),
        ("compare a b --tolerance lots", ["--tolerance", "lots"]),
        ("compare a b --tolerance 0.1", ["10%", "0.1%"]),
        ("import missing.json --out run", ["missing.json", "No such file"]),
        ("export .", [".jsonl"]),
        ("render missing", ["folder", "missing"]),
        ("cases ftt", ["'ftt'", "'fft'"]),
    ],
)
def test_bad_input_gives_one_message_and_exit_2(arguments, facts, cli, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    status, _, error = cli(*arguments.split())
    (line,) = error.splitlines()
    assert status == 2 and stating(line, *facts)
    assert not list(tmp_path.iterdir())


def test_require_gpu_measures_nothing_without_one(command, tmp_path):
    result = command("report", "--require", "gpu", cwd=tmp_path, env=os.environ | {"CUDA_VISIBLE_DEVICES": ""})
    assert (result.returncode, list(tmp_path.iterdir())) == (1, [])
    assert stating(result.stderr, "NVIDIA", "GPU")


def test_require_go_judges_the_cases_that_were_asked_for(cli, tmp_path, monkeypatch):
    """Measuring is left out: the folder holds the recorded study, with both GO and NO-GO."""
    shutil.copy(RECORDED / "machine.jsonl", tmp_path), shutil.copy(RECORDED / "memory.jsonl", tmp_path)
    monkeypatch.setattr("gonogo.request.Request.measure", lambda *_: ["memory"])
    monkeypatch.setattr("gonogo.render.write_pages", lambda *_, **__: None)
    gate = ("report", "memory", "--full", "--out", tmp_path, "--require", "go", "--filter")
    assert cli(*gate, "^scale/.*/resident/.*kib=524288$")[0] == 0
    status, _, error = cli(*gate, "^scale/.*/host/.*kib=64$")
    assert status == 1 and [figures(line) for line in stating(error, "GO")] == [[0, 1]]


def test_a_resumed_run_measures_nothing_again(cli, quick_run, tmp_path):
    folder = shutil.copytree(quick_run, tmp_path / "run")
    status, _, error = cli("report", "memory", "--quick", "--out", folder, "--require", "go")
    assert status == 1 and stating(error.splitlines()[-1], "GO")
    assert (folder / "timings.csv").read_text() == (quick_run / "timings.csv").read_text()


@pytest.mark.end_to_end
def test_a_filtered_run_draws_a_progress_bar_in_a_terminal(tmp_path):
    ours, theirs = pty.openpty()
    line = [sys.executable, "-m", "gonogo", "report", "--filter", "^irfft/gonogo/host", "--set", "sizes=64", "--out"]
    assert subprocess.run([*line, tmp_path], stderr=theirs, check=False).returncode == 0
    assert re.search(r"fft: +0%\|.*0/\d", os.read(ours, 2**16).decode())
    assert gonogo.load(tmp_path).timings.query("side == 'gpu' or threads == 1").impl.tolist() == [
        "gonogo",
        "mkl_serial",
        "fftw_serial",
        "scipy_serial",
    ]


def test_cases_lists_csv(command):
    rows = list(csv.DictReader(command("cases", "memory").stdout.splitlines()))
    assert list(rows[0]) == ["case", "study", "workload", "impl", "placement", "dtype", "params", "upstream"]
    assert sum(row["upstream"].startswith("device_memory") for row in rows) == 121


def test_help_loads_no_slow_library():
    line = [sys.executable, "-X", "importtime", "-m", "gonogo", "--help"]
    result = subprocess.run(line, capture_output=True, text=True, check=True)
    loaded = set(re.findall(r"\| +(\w+)$", result.stderr, re.MULTILINE))
    assert "doctor" in result.stdout and "typer" in loaded
    assert not loaded & {"numpy", "pandas", "scipy", "numba", "cupy", "matplotlib", "papermill", "pynvml"}


def test_copied_notebooks_keep_edits_and_find_their_runs(cli, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    assert cli("notebooks") == (0, "notebooks\n", "")
    for part in ("notebooks/03_fft.ipynb", "results/h100/03_fft.html"):
        assert (tmp_path / part).read_bytes() == (PROJECT / part).read_bytes()
    (tmp_path / "notebooks/03_fft.ipynb").write_text("mine")
    (tmp_path / "notebooks/summary.ipynb").unlink()
    assert "notebooks/03_fft.ipynb" in cli("notebooks")[2]
    assert (tmp_path / "notebooks/03_fft.ipynb").read_text() == "mine"
    assert (tmp_path / "notebooks/summary.ipynb").exists()

    monkeypatch.chdir(tmp_path / "notebooks")
    (mine := folders.new_folder()).joinpath("fft.jsonl").touch()
    assert mine.parent == tmp_path / "results" and folders.newest_run() == mine
    status, _, error = cli("notebooks", "03_fft.ipynb")
    assert status == 2 and stating(error, "folder", "03_fft.ipynb")

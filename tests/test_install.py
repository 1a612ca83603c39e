"""The wheel's content, the lists of dependencies, and the commands that an installed user starts with.

.ci/install goes further, and runs a report from the wheel in a clean environment.
"""

import os
import re
import shlex
import subprocess
import sys
import tomllib
import zipfile

import pytest

from gonogo import doctor
from gonogo.gpu import device, driver
from gonogo.results import folders
from gonogo.results.folders import PROJECT, RECORDED

METADATA = tomllib.loads((PROJECT / "pyproject.toml").read_text())["project"]


def test_the_wheel_holds_the_kernels_the_notebooks_and_the_recorded_run_only(tmp_path):
    builders = pytest.importorskip("hatchling.builders.wheel")
    (wheel,) = builders.WheelBuilder(str(PROJECT)).build(directory=str(tmp_path), versions=["standard"])
    held = {name for name in zipfile.ZipFile(wheel).namelist() if ".dist-info/" not in name}
    sources = {path for path in (PROJECT / "lib").rglob("*.*") if "__pycache__" not in path.parts}
    assert {".cu", ".cuh", ".css", ".j2"} < {path.suffix for path in sources}
    bundled = [*PROJECT.glob("notebooks/*.ipynb"), *RECORDED.iterdir()]
    expected = {str(path.relative_to(PROJECT / "lib")) for path in sources}
    assert held == expected | {f"gonogo/bundled/{path.relative_to(PROJECT)}" for path in bundled}


def test_the_messages_and_conda_name_what_the_package_needs():
    extras = METADATA["optional-dependencies"]
    for extra, wanted in driver.REQUIREMENTS.items():
        assert list(wanted.values()) == extras[extra]
    listed = re.findall(r"^ +- (\S+)", re.sub(r"-(base|core)\b", "", (PROJECT / "environment.yml").read_text()), re.M)
    assert {*METADATA["dependencies"], *extras["test"]} <= set(listed)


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
    assert "Keeping notebooks/03_fft.ipynb" in cli("notebooks")[2]
    assert (tmp_path / "notebooks/03_fft.ipynb").read_text() == "mine"
    assert (tmp_path / "notebooks/summary.ipynb").exists()

    monkeypatch.chdir(tmp_path / "notebooks")
    (mine := folders.new_folder()).joinpath("fft.jsonl").touch()
    assert mine.parent == tmp_path / "results" and folders.newest_run() == mine
    status, _, error = cli("notebooks", "03_fft.ipynb")
    assert status == 2 and "Cannot make the folder" in error


def test_a_broken_dependency_stops_a_report_and_the_doctor_mends_it(command, tmp_path, monkeypatch):
    (tmp_path / "numba.py").write_text("raise ImportError('Numba needs an older NumPy')")
    monkeypatch.setenv("PYTHONPATH", str(tmp_path), prepend=os.pathsep)
    result = command("report", "--out", tmp_path / "run")
    assert result.returncode == 1 and "gonogo doctor" in result.stderr and "Traceback" not in result.stderr
    result = command("doctor")
    remedy = re.search(r"MEND numba .* needs an older NumPy\n +(.*)", result.stdout)[1]
    assert result.returncode == 1 and shlex.split(remedy)[-2:] == ["--force-reinstall", "numba>=0.61"]
    assert sys.executable in remedy


@pytest.mark.parametrize(("wanted", "state"), [("absent>=1", "not installed"), ("numpy>=99", "99 or later is needed")])
def test_the_doctor_names_a_missing_or_old_package(monkeypatch, cli, wanted, state):
    monkeypatch.setattr(doctor, "dependencies", lambda: [wanted])
    status, output, _ = cli("doctor")
    assert status == 1 and re.search(f"MEND .*{state}\n.* install .*'{wanted}'", output)


@pytest.mark.parametrize(
    ("version", "cupys", "state", "remedy"),
    [
        (11040, [], "too old: it supports CUDA 11.4", "driver 525"),
        (12040, [], "not installed", r"install .*'cupy-cuda12x\[ctk\].*nvmath"),
        (13000, ["cupy-cuda12x", "cupy-cuda13x"], "more than once", r"cupy-cuda12x cupy-cuda13x && .*'cupy-cuda13x\["),
    ],
)
def test_the_doctor_fits_cupy_to_the_driver(monkeypatch, version, cupys, state, remedy):
    monkeypatch.setattr(driver, "cuda_version", lambda: version)
    monkeypatch.setattr(doctor, "_version", lambda name: "14.0" * (name in cupys))
    for module in (doctor, device):
        monkeypatch.setattr(module, "find_spec", lambda name: name != "cupy" or cupys)
    (fault,) = (finding for finding in doctor._gpu(packages_work=False) if finding.remedy)
    assert state in fault.state and re.search(remedy, fault.remedy)


@pytest.mark.gpu
def test_the_doctor_finds_a_working_gpu():
    found = list(doctor._gpu(packages_work=True))
    assert [finding for finding in found if finding.remedy] == []
    assert (
        "--device 0" in [finding.subject for finding in found]
        and [finding.state for finding in found[-2:]] == ["right"] * 2
    )

"""The commands, the notebooks and the pages, as a user meets them."""

import csv
import os
import pty
import re
import shutil
import subprocess
import sys

import pytest

import gonogo
from gonogo import studies
from gonogo.gpu.device import why_no_gpu
from gonogo.results.folders import PROJECT, RECORDED, is_users

PAGES = ["index.html", *(f"{study.notebook}.html" for study in studies.find().values())]


def assert_self_contained(folder, pages):
    for name in pages:
        html = (folder / name).read_text()
        assert not re.search(r"<script[^>]*src=", html)
        assert str(folder) not in html and str(PROJECT) not in html
        assert html.count("<img") == len(re.findall(r'<img alt="[^"]{20,}"', html))
        for target in re.findall(r'(?:href|src)="(?!data:|#)([^"]+)"', html):
            assert (folder / target).exists(), f"{name} links to {target}"


@pytest.fixture(scope="module")
def quick_run(command, tmp_path_factory):
    folder = tmp_path_factory.mktemp("runs") / "é and space"
    result = command("report", "--quick", "--out", folder)
    assert result.returncode == 0, result.stderr
    return folder


def test_every_notebook_runs_at_quick(quick_run):
    timings = gonogo.load(quick_run).timings
    assert set(timings.study) == set(studies.names())
    assert set(timings[timings.placement == "cpu"].status) == {"ok"}
    assert set(timings[timings.placement != "cpu"].status) == {"skipped" if why_no_gpu() else "ok"}
    assert_self_contained(quick_run, PAGES)


@pytest.mark.skipif(not why_no_gpu(), reason="this machine has a GPU")
def test_without_a_gpu_pages_say_so_and_label_the_recorded_run(quick_run):
    assert gonogo.load(quick_run).verdicts.empty
    for name in set(PAGES) - {"00_machine.html"}:
        html = (quick_run / name).read_text()
        assert (
            html.index("This machine gets no verdict") < html.index("Recorded on another machine") < html.index("H100")
        )


def test_a_resumed_run_measures_nothing_again(command, quick_run, tmp_path):
    folder = shutil.copytree(quick_run, tmp_path / "run")
    result = command("report", "memory", "--quick", "--out", folder, "--require", "go")
    assert result.returncode == 1
    assert "GO is required" in result.stderr
    assert (folder / "timings.csv").read_text() == (quick_run / "timings.csv").read_text()


def test_require_go_judges_the_cases_that_were_asked_for(cli, tmp_path, monkeypatch):
    """Measuring is left out: the folder holds the recorded study, with both GO and NO-GO."""
    shutil.copy(RECORDED / "machine.jsonl", tmp_path), shutil.copy(RECORDED / "memory.jsonl", tmp_path)
    monkeypatch.setattr("gonogo.request.Request.measure", lambda *_: ["memory"])
    monkeypatch.setattr("gonogo.render.write_pages", lambda *_, **__: None)
    gate = ("report", "memory", "--full", "--out", tmp_path, "--require", "go", "--filter")
    assert cli(*gate, "^scale/.*/resident/.*kib=524288$")[0] == 0
    status, _, error = cli(*gate, "^scale/.*/host/.*kib=64$")
    assert status == 1 and "0 of 1 verdicts are GO" in error


def test_a_users_mask_gets_a_page_with_its_picture(command, tmp_path):
    (tmp_path / "duct.csv").write_text("1,1,1,1,1,1\n1,0,0,1,1,1\n1,1,1,1,1,1\n")
    settings = ("--set", "mask=duct.csv", "--set", "share=30%", "--set", "baseline_ms=6:2.5")
    result = command("report", *settings, "--filter", "poisson_solve", "--out", "run", cwd=tmp_path)
    assert result.returncode == 0, result.stderr
    assert set(gonogo.load(tmp_path / "run").timings.params) == {"nx=6 ny=3 batch=1 domain=duct"}
    assert gonogo.load(tmp_path / "run").verdict_settings("vcycle") == {
        "threshold": 2,
        "share": 0.3,
        "baseline_ms": {"6": 2.5},
    }
    assert 'alt="16 of 6 × 3 cells are active"' in (tmp_path / "run/05_vcycle.html").read_text()


@pytest.fixture(scope="module")
def rendered(command, tmp_path_factory):
    folder = tmp_path_factory.mktemp("rendered")
    before = {path: path.read_bytes() for path in RECORDED.iterdir()}
    result = command("render", RECORDED, "--out", folder)
    assert result.returncode == 0, result.stderr
    assert before == {path: path.read_bytes() for path in RECORDED.iterdir()}
    return folder


def test_the_recorded_run_renders_to_its_own_tables(rendered):
    for name in ("timings.csv", "verdicts.csv"):
        assert (rendered / name).read_bytes() == (RECORDED / name).read_bytes()
    for folder in (rendered, RECORDED):
        assert_self_contained(folder, PAGES)
    assert not any("no timings for this part" in (rendered / name).read_text() for name in PAGES)
    assert sum(path.stat().st_size for path in RECORDED.iterdir()) < 8e6


def test_a_folder_with_verdicts_can_be_written_again(rendered):
    for folder in (rendered, RECORDED):
        written = [path for path in folder.iterdir() if path.suffix != ".jsonl"]
        assert folder / "speedups.png" in written
        assert [path.name for path in written if is_users(path)] == []


def test_the_front_page_opens_with_the_overall_answer_and_a_card_for_each_study(rendered):
    opening, rest = (rendered / "index.html").read_text().split("<main>")[1].split("The machine", 1)
    cards = re.findall(
        r'<section><h3><a href="[^"]+">(\w+)</a></h3><p><b>[^<]*GO[^<]*</b></p><div.*?<figure><img', opening
    )
    assert cards == list(studies.names())
    assert rest.index("Warnings") < rest.index("01_solvers.html")
    assert opening.index("With tuned code, the GPU that was timed pays") < opening.index("<section>")
    assert opening.count("<th>a plain port</th><th>gonogo’s kernels</th>") == len(cards)
    assert 'class="code"' not in opening + rest


def test_the_recorded_pages_open_in_a_browser(rendered, page_faults):
    assert page_faults(rendered) == []


def test_this_machines_pages_open_in_a_browser(quick_run, page_faults):
    assert page_faults(quick_run) == []


def test_the_browser_finds_what_is_wrong_with_a_page(tmp_path, page_faults):
    (tmp_path / "bad.html").write_text(
        '<a href="gone.html">x</a> <a href="#nowhere">y</a> <img src="gone.png"> <p style="width:900px">z</p>'
    )
    found = "\n".join(page_faults(tmp_path))
    for fault in ("failed request.*gone.png", "broken link.*gone.html", "broken link.*nowhere", "sideways", "alt text"):
        assert re.search(fault, found)


def test_share_and_baseline_reach_the_pages_of_a_stored_run(command, tmp_path):
    for study in ("machine", "vcycle"):
        shutil.copy(RECORDED / f"{study}.jsonl", tmp_path)
    result = command("render", tmp_path, "--set", "share=40%", "--set", "baseline_ms=12.5")
    assert result.returncode == 0, result.stderr
    assert "at 40% of your run time, the whole program" in (tmp_path / "index.html").read_text()
    assert re.search(r"your figure[^\n]*12\.5 ms", (tmp_path / "05_vcycle.html").read_text())


@pytest.mark.slow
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


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("report solver", "Did you mean 'solvers'"),
        ("report --set szies=64", "Did you mean 'sizes'"),
        ("report fft --set matrix=a.mtx", "not a parameter of fft"),
        ("report --set sizes=64,big", "whole numbers"),
        ("report --set dtype=flaot32", "Did you mean 'float32'"),
        ("report --set threshold=-1", "positive"),
        ("report --set matrix=missing.mtx", "No such file"),
        ("report --filter (", "not a regular expression"),
        ("report --filter nothing", "No case matches"),
        ("report --quick --full", "not both"),
        ("report --set share=40", "0.4 or 40%"),
        ("report --set baseline_ms=n:3", "whole sizes"),
        ("render . --set shar=0.4", "Did you mean 'share'"),
        ("compare missing other", "no folder"),
        ("compare a b --tolerance lots", "percentage"),
        ("compare a b --tolerance 0.1", "write 10% or 0.1%"),
        ("import missing.json --out run", "No such file"),
        ("export .", "not a run"),
        ("render missing", "no folder"),
        ("cases ftt", "Did you mean 'fft'"),
    ],
)
def test_bad_input_gives_one_message_and_exit_2(arguments, message, tmp_path, monkeypatch, capsys):
    from gonogo.cli import main

    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "argv", ["gonogo", *arguments.split()])
    with pytest.raises(SystemExit, match=r"^2$"):
        main()
    (line,) = capsys.readouterr().err.splitlines()
    assert message in line
    assert not list(tmp_path.iterdir())


def test_require_gpu_measures_nothing_without_one(command, tmp_path):
    result = command("report", "--require", "gpu", cwd=tmp_path, env=os.environ | {"CUDA_VISIBLE_DEVICES": ""})
    assert (result.returncode, list(tmp_path.iterdir())) == (1, [])
    assert "no NVIDIA GPU" in result.stderr


def test_cases_lists_csv(command):
    rows = list(csv.DictReader(command("cases", "memory").stdout.splitlines()))
    assert list(rows[0]) == ["case", "study", "workload", "impl", "placement", "dtype", "params", "upstream"]
    assert sum(row["upstream"].startswith("device_memory") for row in rows) == 121


@pytest.mark.slow
def test_the_library_imports_without_cupy():
    code = "import sys; sys.modules['cupy'] = None; import gonogo; [getattr(gonogo, name) for name in gonogo.__all__]"
    assert subprocess.run([sys.executable, "-c", code], check=False).returncode == 0

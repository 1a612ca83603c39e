"""No command replaces a file that a user made, or leaves half of its own."""

import json
import shutil

import numpy as np
import pytest

import gonogo
from gonogo.report import markup
from gonogo.results import folders
from gonogo.results.folders import RECORDED
from tests.facts import stating


def contents(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def folder_with(folder, name):
    (folder / name).parent.mkdir(parents=True)
    (folder / name).write_text("case,my notes\n")
    return contents(folder)


@pytest.fixture
def results(tmp_path):
    (tmp_path / "b.json").write_text(json.dumps({"benchmarks": [{"name": "a", "real_time": 1}]}))
    return tmp_path / "b.json"


@pytest.mark.slow
@pytest.mark.parametrize(
    ("line", "name"),
    [
        ("import FILE", "index.html"),
        ("import FILE", "timings.csv"),
        ("render RUN", "verdicts.csv"),
        ("render RUN", "03_fft.html"),
        ("render RUN", "speedups.png"),
        ("report fft --quick", "timings.csv"),
        ("report fft --quick", "03_fft.html"),
        ("report fft --quick", "recorded/index.html"),
        ("compare RUN RUN", "index.html"),
        ("compare RUN RUN", "comparison.csv"),
    ],
)
def test_a_command_stops_before_it_writes(cli, tmp_path, results, line, name):
    before = folder_with(out := tmp_path / "out", name)
    (run := tmp_path / "run").mkdir()
    shutil.copy(RECORDED / "fft.jsonl", run)
    status, _, error = cli(*({"FILE": results, "RUN": run}.get(word, word) for word in line.split()), "--out", out)
    assert status == 2 and stating(error, out / name)
    assert contents(out) == before


def test_measuring_from_python_stops_too(tmp_path):
    before = folder_with(out := tmp_path / "out", "verdicts.csv")
    with pytest.raises(ValueError, match=r"verdicts\.csv"):
        gonogo.measure("fft", out, quick=True)
    assert contents(out) == before


def test_a_table_that_the_run_lacks_is_left(cli, tmp_path, results):
    before = folder_with(out := tmp_path / "out", "bounds.csv")
    assert cli("import", results, "--out", out)[0] == 0
    assert before.items() <= contents(out).items()


def test_one_run_is_not_rendered_over_another(cli, tmp_path, results):
    out = tmp_path / "out"
    assert cli("import", results, "--out", out)[0] == 0
    before = contents(out)
    status, _, error = cli("render", RECORDED, "--out", out)
    assert status == 2 and stating(error, out, "another run") and contents(out) == before


def decide(cpu):
    return gonogo.decide(cpu=cpu, inputs=lambda n, rng: rng.random(n), sizes=[8])


def test_a_decision_stops_before_it_writes(tmp_path, no_ceilings):
    before = folder_with(out := tmp_path / "out", "bounds.csv")
    with pytest.raises(ValueError, match=r"bounds\.csv"):
        decide(np.sort).save(out)
    assert contents(out) == before


@pytest.mark.slow
def test_a_function_with_no_name_replaces_only_itself(tmp_path, no_ceilings):
    def times(factor):
        return lambda x: factor * x

    for cpu in (times(2), lambda x: x + 1, times(3), times(3)):
        decide(cpu).save(tmp_path)
    assert set(gonogo.load(tmp_path).records) == {"your_function", "your_function_2", "your_function_3"}


def test_a_full_disk_leaves_the_earlier_page_and_no_part_of_the_new(tmp_path):
    (tmp_path / "index.html").write_text("earlier")
    (tmp_path / ".index.html.part").symlink_to("/dev/full")
    with pytest.raises(OSError, match=r"index.html.*No space left"):
        markup.write_page(tmp_path / "index.html", "title", {}, "new")
    assert {path.name: path.read_text() for path in tmp_path.iterdir()} == {"index.html": "earlier"}


def test_runs_that_start_together_get_a_folder_each(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    assert len({folders.new_folder() for _ in range(3)}) == len(list(tmp_path.glob("results/*"))) == 3

"""`gonogo compare --history` names steps, catches a creep, and passes noise."""

import subprocess

import numpy as np
import pandas as pd
import pytest

import gonogo
from gonogo.results import history
from simulated import case
from test_fleet import in_a_new_folder, save  # noqa: F401


def trend(factors, noise=0.01, seed=0):
    times = 100 * np.array(factors) * np.exp(noise * np.random.default_rng(seed).standard_normal(len(factors)))
    return history._trend("case", pd.Series(times), 0, np.log(1.05), 0.01)


@pytest.mark.parametrize(
    ("factors", "outcome", "steps"),
    [
        ([1] * 12, "same", []),
        ([1] * 11 + [1.25], "slower", [11]),
        ([1] * 7 + [1.3] * 4, "slower", [7]),
        ([1] * 5 + [1.3] * 5, "slower", [5]),
        ([1] * 5 + [1.3] * 20, "same", [5]),  # it has become the level
        ([1] * 8 + [1.5] * 3 + [1] * 3, "same", [8, 11]),
        ([1] * 5 + [2] + [1] * 5, "same", []),
        ([1] * 9 + [0.5] * 4, "same", [9]),
        ([1] * 9 + [0.5] * 4 + [0.8], "slower", [9, 13]),
        ([1] * 9 + [0.5], "faster", [9]),
        (list(1.02 ** np.arange(15)), "slower", []),
        (list(1.002 ** np.arange(200)), "slower", []),
        ([1, 2], "slower", [1]),
    ],
)
def test_steps_and_the_last_runs_outcome(factors, outcome, steps):
    found = trend(factors)
    assert (found.outcome, [step.run for step in found.steps]) == (outcome, steps)


@pytest.mark.parametrize("noise", [0.01, 0.1])
@pytest.mark.parametrize("count", [12, 60])
def test_noise_alone_rarely_raises_an_alarm(noise, count):
    found = [trend([1] * count, noise, seed) for seed in range(100)]
    assert sum(each.outcome == "slower" for each in found) <= 4 and sum(bool(each.steps) for each in found) <= 6


def test_the_step_is_named_by_its_run_and_commit(cli, tmp_path):
    def run(k, *more):
        cases = [case("gonogo", "resident", 1, 100 if k < 4 else 150), case("gonogo", "resident", 2, 200), *more]
        return save(
            tmp_path / f"run{k}", cases, {"commit": 40 * str(k), "uncommitted_changes": k == 4}, machine={"id": "a"}
        )

    names = [run(k, case("cupy", "host", 1, 5)) for k in range(6)]
    assert cli("compare", "--history", *names[:4])[0] == cli("compare", "--history", names[0])[0] == 0
    assert cli("compare", "--history", *names, "--filter", "n=2")[0] == 0
    assert cli("compare", "--history", *names, "--drift", "60%")[0] == 0
    status, out, error = cli("compare", "--history", *names, run(6))
    assert status == 1 and "run6: 1 slower, 1 gone" in error
    assert "150 µs is 1.5× its level of 100 µs from run0" in out and "n=2" not in out
    assert "A step to 1.5× began at run4 (commit 4444444444 with changes)" in out


def test_a_record_holds_the_commit_of_its_working_folder(tmp_path, monkeypatch):
    def header():
        return gonogo.decide(cpu=np.sum, inputs=lambda n, rng: rng.random(n), sizes=[8]).record.header

    def git(*arguments):
        identity = "-c", "user.name=test", "-c", "user.email=test@example.org", "-c", "commit.gpgsign=false"
        return subprocess.check_output(["git", *identity, *arguments], text=True).strip()

    monkeypatch.setenv("GIT_CEILING_DIRECTORIES", str(tmp_path.parent))
    assert "commit" not in header()
    (tmp_path / "code.py").write_text("1")
    git("init", "-q"), git("add", "."), git("commit", "-qm", "Start")
    (tmp_path / "untracked").touch()
    assert ((found := header())["commit"], found["uncommitted_changes"]) == (git("rev-parse", "HEAD"), False)
    (tmp_path / "code.py").write_text("2")
    assert header()["uncommitted_changes"]

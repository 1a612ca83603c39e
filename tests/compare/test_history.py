"""`gonogo compare --history` names steps, catches a creep, and passes noise."""

import numpy as np
import pandas as pd
import pytest

from gonogo.compare import history, summaries
from tests.compare.test_fleet import in_a_new_folder, save  # noqa: F401
from tests.compare.test_pair import DRIFT
from tests.facts import figures, stating
from tests.results.simulated import case, study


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
        ([1, 1, 2, 2, 2], "slower", [2]),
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


@pytest.mark.parametrize("factors", [(1, 1.5), (1, 1, 1.3), (1, 1, 1, 1, 1.25), (1, 1.1, 1.21, 1.33)], ids=str)
def test_a_short_history_of_steady_cases_sees_what_two_runs_would(cli, tmp_path, factors):
    def run(k):
        cases = [case("gonogo", "resident", n, 100 * (1 if n else factors[k])) for n in range(20)]
        return save(tmp_path / f"run{k}", cases, machine={"id": "a"})

    status, _, error = cli("compare", "--history", *map(run, range(len(factors))))
    assert status == 1 and stating(error, "slower") and figures(error) == [1]


@pytest.mark.end_to_end
@pytest.mark.parametrize("count", [2, 5])
def test_short_histories_of_noise_rarely_raise_an_alarm(tmp_path, count):
    rng = np.random.default_rng(2)
    names = [save(tmp_path / str(k), study(rng, **DRIFT), machine={"id": "a"}) for k in range(20 + count)]
    runs, chosen = summaries.read(names, None)
    found = (history.trends_of(runs[k : k + count], chosen, 0.05, None) for k in range(20))
    assert sum(any(each.outcome == "slower" for each in trends) for trends in found) <= 1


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
    assert status == 1 and stating(error, "run6", "slower", "gone") and figures(error) == [1, 1]
    (finding,) = stating(out, "slower", "w/gonogo/resident/float64/n=1")
    assert stating(finding, "150 µs", "1.5×", "100 µs", "run0") and "n=2" not in out
    assert stating(finding, "run4", "4444444444", "changes")

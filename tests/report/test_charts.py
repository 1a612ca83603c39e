"""What the plots draw."""

from itertools import combinations

import matplotlib.pyplot as plt
import numpy as np
import pytest

from gonogo import notebook as nb
from gonogo.report import charts
from gonogo.report.drawing import implementation_style
from tests.facts import stating
from tests.results.simulated import case, run_of


def test_the_roofline_draws_the_ceilings_and_the_rates():
    work = {"flops": 10**8, "bytes": 5 * 10**7}
    run = run_of([case("scipy", "cpu", 1, 2000, **work), case("gonogo", "resident", 1, 100, **work)])
    (ax,) = charts.plot_roofline(run.timings, run.record.header["ceilings"])
    x, y = ax.lines[0].get_data()
    assert np.allclose(y, np.minimum(1000 * x, 10_000))
    assert ax.collections[0].get_offsets().tolist() == [[2, 50], [2, 1000]]
    assert stating(ax.figure.get_label(), "50%")


def test_a_plot_draws_on_the_axes_that_it_is_given(recorded):
    verdicts = recorded.study("chaining").verdicts
    figure, ax = plt.subplots()
    line = verdicts.query("series == 'chain length=8' and placement == 'host'")
    assert nb.plot_speedups(line, ax=ax) == [ax]
    assert ax.lines[1].get_ydata().tolist() == line.speedup.tolist()
    with pytest.raises(ValueError, match=r"\b6\b.*\b1\b"):
        nb.plot_speedups(verdicts, ax=ax)
    plt.close(figure)


def test_the_implementations_of_a_workload_look_different(recorded):
    for _, cases in recorded.timings.groupby("workload"):
        styles = [implementation_style(case) for case in cases.drop_duplicates("impl").itertuples()]
        for first, second in combinations(styles, 2):
            assert any(first.get(key) != second.get(key) for key in ("color", "marker", "linestyle")), (first, second)

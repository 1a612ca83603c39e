"""A verdict's interval and its reasons, on timings whose answer is known."""

import re
from itertools import count

import numpy as np
import pytest

import gonogo
from gonogo.report import charts, sections, wording
from tests.results.simulated import case, run_of, samples


def coverage(trials, size, noise, seed=0):
    """How often the intervals of a time and of a speed-up hold the truth. Two rivals on each side are near ties."""
    rng = np.random.default_rng(seed)
    truth = {("a", "cpu"): 300, ("b", "cpu"): 303, ("gonogo", "host"): 100, ("cupy", "host"): 100}
    run = run_of(case(*side, n, samples(rng, us, size, noise)) for n in range(trials) for side, us in truth.items())
    times, verdicts = run.timings.query("impl == 'a'"), run.verdicts
    return ((times.low_us <= 300) & (times.high_us >= 300)).mean(), ((verdicts.low <= 3) & (verdicts.high >= 3)).mean()


@pytest.mark.parametrize("size", [6, 17, 60])
def test_the_95_percent_intervals_cover_the_truth(size):
    assert min(coverage(1000, size, 0.1)) >= 0.92


def sweep(speedups, **settings):
    """Sizes 100, 200, 400 and so on, from the host."""
    sizes = [100 * 2**k for k in range(len(speedups))]
    cases = [case("scipy", "cpu", n, 1000 * speedup) for n, speedup in zip(sizes, speedups, strict=True)]
    return run_of([*cases, *(case("gonogo", "host", n, 1000) for n in sizes)], **settings)


@pytest.mark.parametrize(
    ("speedups", "claim", "crossing"),
    [
        ([0.25, 1, 4], "GO from n = 400", "near 280; with drift, above n = 200 and below n = 400"),  # 200·√2
        ([0.5, 1.9, 2.1, 8], "GO from n = 400 (a close call there)", "above n = 100 and below n = 800"),
        ([1, 2.2], "GO from n = 200 (a close call there)", "with drift, above n = 100"),
        ([4, 8], "GO at every size measured", "below the sizes measured"),
        ([4, 1, 4], "GO only at n = 100, n = 400", "more than once"),
        ([0.5, 1.9], "NO-GO at every size measured (a close call at n = 200)", ""),
        ([1, 4, 1], "GO only at n = 200", ""),
    ],
)
def test_the_size_from_which_the_gpu_wins_has_its_uncertainty(speedups, claim, crossing):
    line = sweep(speedups).verdicts
    assert wording.claim(line) == claim
    assert wording.break_even(line).endswith(crossing) and bool(wording.break_even(line)) == bool(crossing)


@pytest.mark.parametrize(
    ("work", "expected", "share"),
    [
        ({"bytes": 10**3, "flops": 10**3}, "launch", 0.1),
        ({"bytes": 8 * 10**7, "flops": 10**7}, "memory", 0.8),
        ({"bytes": 10**7, "flops": 6 * 10**8}, "arithmetic", 0.6),
        ({"bytes": 10**7, "upload_bytes": 10**6, "download_bytes": 10**6}, "link", 0.4),
    ],
)
def test_the_bound_is_the_ceiling_that_takes_longest(work, expected, share):
    (row,) = run_of([case("scipy", "cpu", 1, 500), case("gonogo", "host", 1, 100, **work)]).verdicts.itertuples()
    assert (row.bound_by, row.bound_share) == (expected, pytest.approx(share))


def test_slow_copies_are_laid_to_pcie():
    gpu = [case("gonogo", name, 1, us, bytes=5 * 10**7) for name, us in (("host", 1000), ("resident", 100))]
    run = run_of([case("scipy", "cpu", 1, 500), *gpu])
    for table in (run.verdicts, run.timings[1:]):
        assert table[["bound_by", "bound_share"]].to_numpy().tolist() == [["link", 0.9], ["memory", 0.5]]


def test_the_set_up_is_repaid_against_every_rival():
    rivals = {"inverse": (40, 9000), "blas": (110, 0)}
    cases = [case(impl, "cpu", 1, us, setup_us=setup) for impl, (us, setup) in rivals.items()]
    cases += [case("gonogo", "resident", 1, 10, setup_us=5050), case("gonogo", "host", 1, 45, setup_us=0)]
    first_ahead = next(k for k in count(1) if all(5050 + 10 * k <= setup + us * k for us, setup in rivals.values()))
    resident, host = run_of(cases).verdicts.repay_calls
    assert resident == first_ahead and np.isnan(host)
    assert f"repaid after {first_ahead} calls" in sections.verdicts(run_of(cases))


def test_share_puts_the_whole_programs_gain_in_the_sentence():
    # Of 100 s, 60 shrink to 15, which leaves 55.
    assert "at 60% of your run time, the whole program would be 1.82× as fast at n = 200" in sections.verdicts(
        sweep([1, 4], share=0.6)
    )
    assert "whole program" not in sections.verdicts(sweep([1, 4]))


def test_a_baseline_stands_beside_both_sides_and_changes_no_verdict(tmp_path):
    plain = sweep([1, 4], folder=tmp_path)
    run = gonogo.load(tmp_path, baseline_ms="100:8,150:1")
    rows = [re.findall(r">([^<]+)</td>", row) for row in sections.verdicts(run).split("<tr>") if "n = 100</td>" in row]
    assert [row[1:] for row in rows] == [
        ["your present code (your figure, not measured here)", "8 ms", "1×"],
        ["CPU", "1 ms", "8×"],
        ["GPU, host", "1 ms", "8×"],
    ]
    assert "size 150, at which this workload was not measured" in sections.verdicts(run)
    assert run.verdicts.equals(plain.verdicts)


def test_the_roofline_draws_the_ceilings_and_the_rates():
    work = {"flops": 10**8, "bytes": 5 * 10**7}
    run = run_of([case("scipy", "cpu", 1, 2000, **work), case("gonogo", "resident", 1, 100, **work)])
    (ax,) = charts.plot_roofline(run.timings, run.record.header["ceilings"])
    x, y = ax.lines[0].get_data()
    assert np.allclose(y, np.minimum(1000 * x, 10_000))
    assert ax.collections[0].get_offsets().tolist() == [[2, 50], [2, 1000]]
    assert "50% of it" in ax.figure.get_label()


def test_two_types_in_one_record_get_a_verdict_each():
    doubles = [case("scipy", "cpu", 1, 100), case("gonogo", "host", 1, 100)]
    singles = [
        entry | {"case": f"{entry['case']}f", "dtype": "float32"}
        for entry in (case("scipy", "cpu", 1, 900), doubles[1])
    ]
    assert run_of([*doubles, *singles]).verdicts.series.tolist() == ["w float64", "w float32"]

"""The facts that a verdict's words and tables give, on timings whose answer is known."""

import re

import pandas as pd
import pytest

import gonogo
from gonogo.report import sections, text, wording
from tests.report.test_front import toy
from tests.results.simulated import case, run_of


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


@pytest.mark.parametrize(
    ("verdicts", "expected"),
    [
        ("NO-GO UNCLEAR GO", "GO from n = 256"),
        ("GO GO GO", "GO at every size measured"),
        ("GO NO-GO GO", "GO only at n = 64, n = 256"),
        ("NO-GO UNCLEAR NO-GO", "never a clear GO"),
    ],
)
def test_a_crossover_claims_no_more_than_its_verdicts(verdicts, expected):
    line = pd.DataFrame({"size": [64, 128, 256], "size_name": "n", "size_unit_bytes": 0, "verdict": verdicts.split()})
    assert wording.crossover(line) == expected


@pytest.mark.parametrize(
    ("arguments", "words"),
    [((1_270_000, 2**20, 2**22), "1,300,000"), ((2300, 1024, 4096, 1024), "2.2 MiB"), ((1030, 1024, 4096), "1024")],
)
def test_a_crossing_is_rounded_and_stays_between_its_sizes(arguments, words):
    assert text.rough_size(*arguments) == words


def test_costs_come_from_the_users_prices_alone(tmp_path):
    def top(**prices):
        return gonogo.load(tmp_path, **prices).verdicts.query("placement == 'host'").iloc[-1]

    toy(5, 9, folder=tmp_path)
    assert wording.cost(top()) == "breaks even at 5× the CPU machine’s price"
    row = top(gpu_cost=4, cpu_cost="0.5")  # a million calls take an hour on the CPU
    assert (row.cpu_cost_per_million, row.gpu_cost_per_million) == pytest.approx((0.5, 0.8))
    assert wording.cost(row) == "a million calls cost 0.8 on the GPU and 0.5 on the CPU"
    assert wording.cost(top(gpu_cost=4)).startswith("a million calls cost 0.8 on the GPU; breaks even")
    for price in (0, -1, "$3", float("nan"), float("inf"), True):
        with pytest.raises(ValueError, match="cpu_cost must be a positive number"):
            top(cpu_cost=price)

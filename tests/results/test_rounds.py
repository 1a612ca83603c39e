"""Verdicts rest on rounds: who is timed again, the interval, and what makes a verdict UNCLEAR."""

import numpy as np
import pytest

from gonogo.report import answer_table, sections, wording
from gonogo.results import rounds
from tests.facts import figures, stating
from tests.results.simulated import MACHINE, in_rounds, run_of


def pair(cpu_us, gpu_us, cpu=(), gpu=()):
    return [
        in_rounds("scipy_serial", "cpu", 1, cpu_us, **dict(cpu)),
        in_rounds("gonogo", "host", 1, gpu_us, **dict(gpu)),
    ]


def verdicts_with_noise(noise, count=300, shared=0.0):
    """The true speed-up is 3. Each process is off by `noise`, and each round by `shared` on both sides."""
    rng, found = np.random.default_rng(0), []
    for n in range(count):
        both = np.exp(shared * rng.standard_normal(5))
        for impl, placement, us in (("a", "cpu", 300), ("b", "cpu", 303), ("gonogo", "host", 100)):
            found.append(in_rounds(impl, placement, n, us * both * np.exp(noise * rng.standard_normal(5))))
    return run_of(found).verdicts


def test_the_interval_covers_the_truth_and_narrows_as_the_variance_falls():
    widths = []
    for noise in (0.1, 0.01, 0.001):
        verdicts = verdicts_with_noise(noise)
        assert ((verdicts.low <= 3) & (verdicts.high >= 3)).mean() >= 0.92
        widths.append(np.log(verdicts.high / verdicts.low).median())
    assert widths[0] > 8 * widths[1] > 64 * widths[2] > 0


def test_what_slows_a_whole_round_cancels():
    verdicts = verdicts_with_noise(0.001, 20, shared=0.3)
    assert (verdicts.high / verdicts.low).max() < 1.02


def test_tight_samples_do_not_hide_the_spread_between_processes():
    (row,) = run_of(pair([220, 180, 260, 200, 240], [100] * 5)).verdicts.itertuples()
    assert (row.verdict, row.speedup, row.rounds) == ("UNCLEAR", 2.2, 5) and row.low < 2


@pytest.mark.parametrize(
    ("rival", "us", "close"), [("scipy", 55, True), ("scipy_serial", 35, False), ("scipy", 65, False)]
)
def test_a_narrow_go_over_threads_is_a_close_call(rival, us, close):
    run = run_of([in_rounds(rival, "cpu", 1, [us] * 5), in_rounds("gonogo", "host", 1, [10] * 5)])
    assert run.verdicts[["verdict", "close"]].values.tolist() == [["GO", close]]


@pytest.mark.parametrize(
    ("serial_us", "threaded_us", "gpu_us", "marked"),
    [
        (8000, 4000, 1000, True),
        (8000, 1500, 600, False),  # it scales well
        (8000, 4000, 400, False),  # even perfect scaling would leave a GO
        (800, 400, 100, False),  # too short a call
    ],
)
def test_a_go_that_better_scaling_could_end_says_so(serial_us, threaded_us, gpu_us, marked):
    run = run_of([*pair([serial_us] * 5, [gpu_us] * 5), in_rounds("scipy", "cpu", 1, [threaded_us] * 5)])
    (row,) = run.verdicts.itertuples()
    assert (row.verdict, figures(row.caveats)) == ("GO", [MACHINE["cores"]] if marked else [])


def test_too_few_rounds_give_no_go():
    for count in (1, 2):
        (row,) = run_of(pair([900] * count, [100] * count)).verdicts.itertuples()
        assert (row.verdict, row.rounds, figures(row.reason)) == ("UNCLEAR", count, [count, 3])


def test_rounds_go_to_contenders_and_more_go_to_close_verdicts():
    def due(*entries):
        return {entry["impl"] for entry in rounds.due(entries, 2)}

    others = [
        in_rounds("near", "cpu", 1, [1300]),
        in_rounds("far", "cpu", 1, [1700]),
        in_rounds("cupy", "host", 1, [500]),
    ]
    assert due(*pair([1000], [100]), *others) == {"scipy_serial", "near", "gonogo"}
    assert due(*pair([1000] * 3, [100] * 3), *others) == due(*pair([100] * 3, [100] * 3)) == set()
    assert due(*pair([2500] * 4, [1000] * 4)) and not due(*pair([2500] * 5, [1000] * 5))  # within a factor of 1.3
    assert due(*pair([250] * 7, [100] * 7)) and not due(*pair([250] * 8, [100] * 8))  # and a quick call
    assert due(*pair([210] * 5, [100] * 5)) == due(*pair([210] * 9, [100] * 9)) == {"scipy_serial", "gonogo"}
    assert due(*pair([210] * 10, [100] * 10)) == due(pair([1], [1])[0]) == set()
    assert "late" in due(*pair([1000] * 5, [100] * 5), in_rounds("late", "cpu", 1, [900]))


@pytest.mark.parametrize(("cpu_us", "gpu_us", "count"), [(2000, 800, 10), (400, 10, 5), (4000, 100, 3)])
def test_a_wide_interval_gets_more_rounds_if_it_is_near_or_they_are_cheap(cpu_us, gpu_us, count):
    times = [cpu_us, 2 * cpu_us] * 5
    assert next(k for k in range(1, 11) if not [*rounds.due(pair(times[:k], [gpu_us] * k), 2)]) == count


def test_quick_ports_that_are_level_go_on_without_their_rival():
    def due(count):
        ports = [in_rounds(impl, "host", 1, [20] * count) for impl in ("gonogo", "cupy")]
        return {entry["impl"] for entry in rounds.due([in_rounds("scipy", "cpu", 1, [900] * 3), *ports], 2)}

    assert due(3) == due(7) == {"gonogo", "cupy"} and not due(8)


def test_a_rival_that_dropped_out_early_does_not_widen_the_interval():
    early = in_rounds("early", "cpu", 1, [230, 260, 330])
    assert run_of([*pair([220] * 10, [100] * 10), early]).verdicts.low.tolist() == [pytest.approx(2.2)]


BUSY, SHARED = {"other_cores": 3}, {"gpu_disturbed": "another process is using the GPU"}


@pytest.mark.parametrize(
    ("cpu_us", "cpu", "gpu", "verdict", "reason"),
    [
        (500, BUSY, BUSY, "UNCLEAR", "busy"),
        (500, {"stolen_cores": 2}, {}, "UNCLEAR", "hypervisor"),
        (500, {"other_cores": 0.2}, {}, "GO", ""),
        (50_000, BUSY, BUSY, "GO", ""),  # even 8 idle cores would not do
        (500, {}, SHARED, "GO", ""),  # an idle GPU would only do better
        (100, {}, SHARED, "UNCLEAR", SHARED["gpu_disturbed"]),
        (100, {}, {"gpu_disturbed": "clocks throttled: heat"}, "UNCLEAR", "throttled"),
        (100, BUSY, BUSY, "UNCLEAR", "busy"),
        (15, {}, SHARED, "NO-GO", ""),  # under two launches
    ],
)
def test_a_disturbance_makes_a_verdict_unclear_only_if_it_could_turn_it(cpu_us, cpu, gpu, verdict, reason):
    run = run_of(pair([cpu_us] * 5, [100] * 5, cpu, gpu))
    (row,) = run.verdicts.itertuples()
    assert row.verdict == verdict and reason in row.reason and bool(row.reason) == bool(reason)
    assert not reason or row.reason in sections.verdicts(run)


def beside_unsteady(impl, placement, cpu_us, slowdown):
    """One verdict whose rounds agree, among other sizes where such cases were quicker in one round."""
    others = [in_rounds(impl, placement, n, [100 * slowdown] * 4 + [100]) for n in range(2, 8)]
    return run_of([in_rounds("scipy", "cpu", 1, [cpu_us] * 5), in_rounds("gonogo", "host", 1, [100] * 5), *others])


@pytest.mark.parametrize(
    ("impl", "placement", "cpu_us", "slowdown", "verdict", "side"),
    [
        ("scipy", "cpu", 260, 1.4, "UNCLEAR", "CPU"),
        ("scipy", "cpu", 290, 1.4, "GO", ""),
        ("scipy", "cpu", 205, 1.05, "GO", ""),  # noise
        ("scipy", "cpu", 190, 1.4, "NO-GO", ""),
        ("scipy_serial", "cpu", 260, 1.4, "GO", ""),
        ("gonogo", "host", 150, 1.4, "UNCLEAR", "GPU"),
        ("gonogo", "host", 140, 1.4, "NO-GO", ""),
        ("gonogo", "host", 210, 1.4, "GO", ""),
    ],
)
def test_a_verdict_must_hold_at_the_speed_that_similar_cases_reached(impl, placement, cpu_us, slowdown, verdict, side):
    (row,) = beside_unsteady(impl, placement, cpu_us, slowdown).verdicts.itertuples()
    assert (row.verdict, row.low, row.high) == (verdict, pytest.approx(cpu_us / 100), pytest.approx(cpu_us / 100))
    assert side in row.reason and bool(row.reason) == bool(side)


def test_the_front_page_tells_of_an_unsteady_cpu_even_where_no_verdict_turns():
    for slowdown, is_told in ((1.4, True), (1.05, False)):
        works = answer_table.all_work(beside_unsteady("scipy", "cpu", 900, slowdown))
        assert (wording.UNSTEADY_CPU in answer_table.of_studies(works)) == is_told


def test_the_first_releases_verdicts_stand_on_an_unsteady_host():
    run = beside_unsteady("scipy", "cpu", 260, 1.4)
    run.record.header["versions"] = {"gonogo": "0.1.0"}
    assert run.verdicts.verdict.tolist() == ["GO"]


def test_a_go_shows_its_rivals_share_of_the_cpus_ceiling():
    run = run_of(pair([1000] * 5, [100] * 5, cpu={"bytes": 5 * 10**6}))
    assert run.verdicts.cpu_share.tolist() == [0.1] and stating(sections.verdicts(run), "GO", "ceiling", "10%")

"""The overall answer, the two answers side by side, the costs, and looking one verdict up."""

import shutil

import pytest

from gonogo.report import front, markup, sections, verdict_tables
from tests.report import browsing
from tests.results.simulated import case, run_of


def toy(host, resident, plain=1, **options):
    """Speed-ups at n = 2. At n = 1 they are a hundredth of that."""
    speedups = {("gonogo", "host"): host, ("gonogo", "resident"): resident, ("cupy", "host"): plain}
    cases = [case(*side, n, 3600 / (gain if n == 2 else gain / 100)) for side, gain in speedups.items() for n in (1, 2)]
    return run_of([*cases, *(case("scipy", "cpu", n, 3600) for n in (1, 2))], **options)


@pytest.mark.parametrize(
    ("host", "resident", "words"),
    [
        (5, 9, "pays, even if the data comes from the host, for w (from n = 2)."),
        (1, 9, "pays only with fewer transfers, as when the data stays on the GPU, for w (from n = 2)."),
        (1, 1.5, "does not pay, at the largest size measured, for w."),
        (1, 2, "may or may not pay for w."),
    ],
)
def test_the_overall_answer_follows_the_verdicts(host, resident, words):
    assert front._answer([toy(host, resident)]) == f"With tuned code, the GPU that was timed {words}"


def test_work_that_does_not_pay_even_at_its_best_is_named():
    assert "Exceptions" not in dict(front._deciding([toy(5, 9), toy(1, 4)]))
    exceptions = dict(front._deciding([toy(5, 9), toy(1, 1.5)]))["Exceptions"]
    assert exceptions.endswith("it does not pay for w at n = 2.")


def test_what_decides_is_counted_over_all_workloads():
    points = dict(front._deciding([toy(5, 9, plain=4), toy(5, 9), toy(1, 4)]))
    assert "3 of the 3 workloads timed are GO at their largest size, and 0 at their smallest" in points["Size"]
    assert "2 are GO" in points["Transfers"] and "pays for 1 of the 2" in points["Code"]
    assert "breaks even at 9 times" in points["Price"] and "at 5 times with the most" in points["Price"]
    priced = dict(front._deciding([toy(5, 9, gpu_cost=7, cpu_cost=1)]))["Price"]
    assert "cheaper machine for 1 of 1 with the fewest transfers, and for 0 with the most" in priced


@pytest.mark.parametrize(
    ("plain", "words"), [(0.98, "Does not pay"), (2.2, "Too near to call"), (3, "Pays from n = 2")]
)
def test_a_plain_ports_answer_stands_beside_the_verdict(plain, words):
    assert f"<b>{words}</b>" in (table := verdict_tables.side_by_side(toy(5, 9, plain).verdicts))
    assert table.index(words) < table.index("GO from n = 2")


@pytest.mark.usefixtures("page_faults")
def test_a_reader_looks_one_verdict_up_and_has_the_tables_without_javascript(tmp_path):
    from playwright.sync_api import sync_playwright

    run = toy(5, 9)
    for entry in run.record.cases.values():
        entry["title"] = "</script><b>work"
    markup.write_page(path := tmp_path / "page.html", "", {}, sections.verdicts(run))
    with sync_playwright() as playwright:
        program = next(filter(None, map(shutil.which, browsing.PROGRAMS)))
        browser = playwright.chromium.launch(executable_path=program, args=browsing.QUIET)
        (page := browser.new_context(offline=True).new_page()).goto(path.as_uri())
        assert page.input_value("[name=workload]") == "</script><b>work"
        assert page.inner_text("[role=status]").startswith("GO: 5×")
        page.select_option("[name=placement]", index=1)
        page.select_option("[name=size]", "n = 1")
        answer = page.inner_text("[role=status]")
        assert answer.startswith("NO-GO: 0.09×") and "CPU 3.6 ms (scipy), GPU 40 ms (gonogo)" in answer
        (page := browser.new_context(offline=True, java_script_enabled=False).new_page()).goto(path.as_uri())
        assert page.is_hidden(".picker") and "GO from n = 2" in page.inner_text("table")


def test_the_recorded_verdicts_do_not_pass_for_those_of_another_problem():
    own = run_of([case("scipy", "cpu", 1, 100, workload="mine")])
    assert "another problem" in "".join(sections.other_problem(own, toy(5, 9)))
    assert not list(sections.other_problem(toy(1, 1), toy(5, 9)))

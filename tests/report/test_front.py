"""The overall answer, the two answers side by side, the costs, and looking one verdict up."""

import re
import shutil

import pytest

from gonogo.report import front, markup, sections, verdict_tables, wording
from tests.facts import figures, stating, verdict_words
from tests.report import browsing
from tests.results.simulated import case, run_of


def toy(host, resident, plain=1, **options):
    """Speed-ups at n = 2. At n = 1 they are a hundredth of that."""
    speedups = {("gonogo", "host"): host, ("gonogo", "resident"): resident, ("cupy", "host"): plain}
    cases = [case(*side, n, 3600 / (gain if n == 2 else gain / 100)) for side, gain in speedups.items() for n in (1, 2)]
    return run_of([*cases, *(case("scipy", "cpu", n, 3600) for n in (1, 2))], **options)


@pytest.mark.parametrize(
    ("host", "resident", "kind", "sizes"),
    [(5, 9, "from the host", [2]), (1, 9, "GO", [2]), (1, 1.5, "NO-GO", []), (1, 2, "UNCLEAR", [])],
)
def test_the_overall_answer_follows_the_verdicts(host, resident, kind, sizes):
    answer = front._answer([toy(host, resident)])
    assert [name for name, opening in front._OPENINGS.items() if opening in answer] == [kind]
    assert stating(answer, "w") and figures(answer) == sizes


def deciding(*studies):
    return [sentence for _, sentence in front._deciding(studies)]


def test_work_that_does_not_pay_even_at_its_best_is_named():
    assert not stating("\n".join(deciding(toy(5, 9), toy(1, 4))), "w")
    (exception,) = stating("\n".join(deciding(toy(5, 9), toy(1, 1.5))), "w")
    assert figures(exception) == [2]


def test_what_decides_is_counted_over_all_workloads():
    size, transfers, code, price = map(figures, deciding(toy(5, 9, plain=4), toy(5, 9), toy(1, 4)))
    assert size == [3, 3, 0]  # GO at the largest size, of how many, and GO at the smallest
    assert (transfers, code, price) == ([2], [1, 2], [9, 5])
    assert figures(deciding(toy(5, 9, gpu_cost=7, cpu_cost=1))[-1]) == [1, 1, 0]  # cheaper resident, not from the host


@pytest.mark.parametrize(
    ("plain", "colour", "answer", "sizes"),
    [(0.98, "NO-GO", wording.DOES_NOT_PAY, []), (2.2, "UNCLEAR", wording.NEAR, []), (3, "GO", wording.PAYS, [2])],
    ids=["below", "near", "above"],
)
def test_a_plain_ports_answer_stands_beside_the_verdict(plain, colour, answer, sizes):
    from_the_host = verdict_tables.side_by_side(toy(5, 9, plain).verdicts).split("<tr>")[1]
    (port_colour, port), (our_colour, ours) = re.findall(r'<div class="([A-Z-]+)"[^>]*><b>(.*?)</b>', from_the_host)
    assert (port_colour, figures(port)) == (colour, sizes) and answer in port
    assert (our_colour, verdict_words(ours), figures(ours)) == ("GO", {"GO"}, [2])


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
        assert stating(page.inner_text("[role=status]"), "GO", "5×")
        page.select_option("[name=placement]", index=1)
        page.select_option("[name=size]", "n = 1")
        answer = page.inner_text("[role=status]")
        assert stating(answer, "NO-GO", "0.09×") and stating(answer, "3.6 ms", "scipy", "40 ms", "gonogo")
        (page := browser.new_context(offline=True, java_script_enabled=False).new_page()).goto(path.as_uri())
        assert page.is_hidden(".picker") and stating(page.inner_text("table"), "GO", "n = 2")


def test_the_recorded_verdicts_do_not_pass_for_those_of_another_problem():
    own = run_of([case("scipy", "cpu", 1, 100, workload="mine")])
    (warning,) = sections.other_problem(own, toy(5, 9))
    assert stating(warning, "toy")
    assert not list(sections.other_problem(toy(1, 1), toy(5, 9)))

"""`gonogo compare --fleet` finds the sick node wherever it is listed, and passes the others."""

import itertools
import json
from pathlib import Path

import numpy as np
import pytest

from gonogo.compare import fleet, summaries
from gonogo.results import record
from tests.compare.test_pair import DRIFT
from tests.results.simulated import case, run_of, study


def slow_host(impl, placement, workload, n):
    return 2 if placement == "host" else 1


def save(folder, cases, header=(), **others):
    stored = run_of(cases, machine={"id": folder.name} | others.pop("machine", {}), **others).record
    stored.header |= dict(header)
    folder.mkdir(parents=True)
    record.write(folder / "toy.jsonl", stored)
    return folder.name


def steady(factor=1):
    return [case("gonogo", "resident", n, 100 * factor) for n in range(4)]


@pytest.fixture(autouse=True)
def in_a_new_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def states(out):
    return dict(line.split(": ", 1) for line in out.rpartition("\n\n")[2].splitlines())


def test_the_sick_node_is_named_in_any_order(cli, tmp_path):
    rng = np.random.default_rng(0)
    names = [save(tmp_path / name, study(rng, **DRIFT)) for name in "abc"]
    names.append(save(tmp_path / "sick", study(rng, **DRIFT, factor=slow_host), ceilings={"upload_gbs": 24}))
    found = [cli("compare", "--fleet", *order) for order in (names, names[::-1])]
    assert [status for status, *_ in found] == [1, 1] and "1 of 4 nodes did not pass" in found[0][2]
    assert (first := states(found[0][1])) == states(found[1][1]) and len(found[0][1].splitlines()) < 10
    assert [first[name] for name in "abc"] == ["passed"] * 3
    assert first["sick"].startswith(
        "upload GB/s is 24, and the others’ 50; 48 cases are slower (most of them: GPU with"
    )
    assert cli("compare", "--fleet", *names[:3])[0] == 0


@pytest.mark.slow
def test_healthy_fleets_rarely_raise_an_alarm(tmp_path):
    rng = np.random.default_rng(1)
    runs, chosen = summaries.read([save(tmp_path / str(k), study(rng, **DRIFT)) for k in range(30)], None)
    fleets = (fleet.judge(runs[k : k + 3], chosen, 0.05, None) for k in range(0, 30, 3))
    assert sum(any((node.cases.outcome == "slower").any() for node in nodes) for nodes in fleets) <= 1


def test_of_three_nodes_a_fast_one_makes_no_other_sick(cli, tmp_path):
    names = [save(tmp_path / name, steady()) for name in "ab"]
    assert cli("compare", "--fleet", *names, save(tmp_path / "fast", steady(0.4), ceilings={"upload_gbs": 99}))[0] == 0


def test_a_much_slower_case_that_is_not_judged_is_told(cli, tmp_path):
    names = [save(tmp_path / str(k), [*steady(), case("cupy", "host", 1, us)]) for k, us in enumerate((5, 5, 50))]
    assert "On 2: Over twice as slow" in cli("compare", "--fleet", *names)[1]


def test_with_two_runs_neither_is_held_against_the_other(cli, tmp_path):
    names = save(tmp_path / "a", steady()), save(tmp_path / "b", steady(9), ceilings={"upload_gbs": 1})
    status, out, _ = cli("compare", "--fleet", *names)
    assert status == 0 and "no node is judged against the others" in out
    assert all("held against no other node" in state for state in states(out).values())


@pytest.mark.parametrize("count", [1, 3])
def test_what_all_nodes_share_is_still_a_fault(cli, tmp_path, count):
    link = {"generation": 4, "max_generation": 5, "width": 8, "max_width": 16}
    cases = [*steady(), case("cupy", "host", 1, 1, status="wrong", reason="error 1")]
    status, out, _ = cli(
        "compare", "--fleet", *(save(tmp_path / str(k), cases, {"pcie_link": link}) for k in range(count))
    )
    for state in states(out).values():
        assert status == 1 and "x8 under load, and the card has x16" in state and "generation 4 under load" in state
        assert "1 case is broken: w/cupy/host/float64/n=1 (wrong: error 1)" in state


def test_a_missing_case_an_unfinished_run_and_other_hardware_are_told(cli, tmp_path):
    names = [save(tmp_path / name, steady()) for name in "abc"]
    names.append(save(tmp_path / "short", steady()[1:], finished=False))
    names.append(save(tmp_path / "narrow", steady(), machine={"pcie_width": 4}))
    names.append(save(tmp_path / "extra", [*steady(), case("cupy", "host", 1, 5)], machine={"driver": "590"}))
    found = states(out := cli("compare", "--fleet", *names)[1])
    assert "1 case is missing" in found["short"] and "unfinished" in found["short"]
    assert found["narrow"] == "its PCIe link is x4, and the others’ x16"
    assert found["a"] == found["extra"] == "passed" and "extra differs in driver: 590" in out
    assert states(cli("compare", "--fleet", *names[:4], "--filter", "n=1")[1])["short"].startswith("the toy study")


def imported(cli, name, us):
    rows = [
        {"name": f"BM_sort/{n}", "run_type": "iteration", "iterations": 9, "real_time": us * n * k, "cpu_time": 1}
        | {"time_unit": "us"}
        for n, k in itertools.product((1, 2, 3), (1, 1.001, 0.999))
    ]
    Path("bench.json").write_text(json.dumps({"context": {}, "benchmarks": rows}))
    assert cli("import", "bench.json", "--out", name)[0] == 0
    return name


@pytest.mark.slow
def test_imported_runs_make_a_fleet_and_a_history(cli):
    names = [imported(cli, f"./{k}/", us) for k, us in enumerate((100, 101, 99, 150))]
    status, out, _ = cli("compare", "--fleet", *names)
    assert status == 1 and [state == "passed" for state in states(out).values()] == [True, True, True, False]
    status, out, _ = cli("compare", "--history", *names)
    assert status == 1 and "began at ./3/" in out


def test_bad_arguments_are_named(cli, tmp_path):
    name = save(tmp_path / "a", steady())
    for arguments, message in [
        (["--fleet", "--history", name], "not both"),
        (["--fleet", name, "./a"], "given twice"),
        (["--history", name, "nowhere"], "no folder nowhere"),
        (["--fleet", name, "--filter", "nothing"], "matches the filter"),
        ([name], "two runs or more"),
    ]:
        status, _, error = cli("compare", *arguments)
        assert status == 2 and message in error


def test_the_pages_have_a_heat_map_and_trends_and_keep_names_as_text(cli, tmp_path, page_faults):
    names = [save(tmp_path / name, steady(factor)) for name, factor in (("GO", 1), ("b", 1), ("<img src=x>", 3))]
    for mode in ("fleet", "history") * 2:  # a second run replaces the first one's files
        assert cli("compare", f"--{mode}", *names, "--out", f"pages/{mode}")[0] == 1
        page = (tmp_path / "pages" / mode / "index.html").read_text()
        assert "<img src=x>" not in page and 'class="GO"' not in page
        assert "<b>3.00× *</b>" in page if mode == "fleet" else page.count("<svg") == 4
    assert page_faults(tmp_path / "pages") == []

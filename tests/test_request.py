"""`gonogo.measure`, and the studies that a report chooses."""

import subprocess
import sys

import pytest

import gonogo
from gonogo.harness.sweep import Interrupted
from gonogo.request import Request
from tests.facts import stating
from tests.test_notebooks import BRIEF


@pytest.mark.slow
@pytest.mark.usefixtures("no_ceilings")
def test_an_interrupted_sweep_says_what_was_kept_and_resumes(tmp_path, monkeypatch):
    def interrupt(study, done, total):
        if done == 2:
            raise KeyboardInterrupt

    monkeypatch.chdir(tmp_path)
    settings, calls = BRIEF | {"sizes": [16, 32, 64]}, []
    with pytest.raises(Interrupted) as stop:
        gonogo.measure("fft", progress=interrupt, **settings)
    (line,) = stop.value._render_traceback_()
    run = gonogo.measure("fft", progress=lambda *call: calls.append(call), **settings)
    assert stating(line, 2, run.folder) and len(list(tmp_path.glob("results/*"))) == 1
    assert calls[:2] == [("fft", 0, 2), ("fft", 1, 2)] and run.timings.status.tolist() == ["ok"] * 3


DAEMON = """
import multiprocessing, sys

def work(folder):
    import gonogo
    calls = []
    run = gonogo.measure("fft", folder, sizes=[64], only="^fft/scipy_serial/", progress=lambda *a: calls.append(a))
    return calls[0], run.timings.status.tolist(), {"ipykernel", "papermill", "IPython"} & sys.modules.keys()

with multiprocessing.get_context("fork").Pool(1) as pool:
    print(pool.apply(work, sys.argv[1:]))
"""


@pytest.mark.end_to_end
def test_a_daemon_process_can_measure_without_jupyter(tmp_path):
    printed = subprocess.check_output([sys.executable, "-c", DAEMON, tmp_path], text=True)
    assert printed == "(('fft', 0, 2), ['ok'], set())\n"


def test_a_value_runs_the_studies_that_take_it_and_names_the_rest():
    request = Request([], ["dtype=complex64"], True, None)
    assert [plan.study for plan in request.plans] == ["solvers", "chaining", "fft"]
    assert all("dtype" in why for why in request.left_out.values())
    for_its_value = {study: "complex64" in why for study, why in request.left_out.items()}
    assert for_its_value == {"memory": True, "batches": True, "vcycle": False}
    assert [plan.study for plan in Request([], ["dtype=int32"], True, None).plans] == ["memory"]
    with pytest.raises(ValueError, match=r"complex64.*dtype"):
        Request(["fft", "memory"], ["dtype=complex64"], True, None)

"""`gonogo profile` and `%%gonogo`, as a user runs them. Predictions are for the recorded GPU on any machine."""

import os
import signal
import subprocess
import sys
import textwrap
from unittest.mock import Mock

import pandas as pd
import pytest

from gonogo.results.folders import PROJECT, RECORDED
from gonogo.user_code.port.finding import Finding
from gonogo.user_code.profile.answer import COLUMNS, Answer, Judged
from gonogo.user_code.profile.command import record_script
from gonogo.user_code.profile.recording import Node, Recording, Sample, duration_bin

PROGRAMS = PROJECT / "tools" / "programs"
PREDICT = "--set", f"run={RECORDED}"
HEAVY = "for _ in range(12): u = np.sin(u) + 1"


def write(folder, name="program.py", text=""):
    (folder / name).write_text(textwrap.dedent(text))
    return folder / name


@pytest.fixture
def profile(command, tmp_path):
    def run(script, *arguments, **options):
        done = command("profile", script, "--out", tmp_path / "out", *arguments, cwd=tmp_path, **options)
        return done, pd.read_csv(tmp_path / "out" / "regions.csv").set_index("region", drop=False)

    return run


@pytest.fixture
def sites(tmp_path, monkeypatch):
    """Records a script without trying its regions."""
    monkeypatch.chdir(tmp_path)

    def run(text):
        (copies := tmp_path / "copies").mkdir()
        recording, status = record_script(str(write(tmp_path, text=text)), [], copies)
        assert status == 0
        return recording, {node.key.name: node.key for node in recording.root if node.key}

    return run


def test_the_program_runs_as_under_python_and_only_once(profile, tmp_path, page_faults):
    write(tmp_path, "helpers.py", f"import numpy as np\ndef smooth(u):\n    {HEAVY}\n    return u\n")
    script = write(
        tmp_path,
        text=f'''
        """Its docstring."""
        import os, sys
        assert "numpy" not in sys.modules
        import numpy as np
        import helpers

        def checkpoint(u):
            "<script>alert(1)</script>"
            {HEAVY}
            with open("log.txt", "a") as file:
                file.write("once")

        def tiny(x):
            for _ in range(40_000):
                x = np.cos(x)
            return x

        u = np.empty(1_000_000); u.fill(1)
        u = helpers.smooth(u)
        checkpoint(u)
        print(tiny(np.ones(4)), u[5], input(), sys.argv, __name__, __doc__, checkpoint.__doc__, sorted(globals()))
        print(sys.path[0] == os.path.dirname(__file__), helpers.smooth.__name__)
        ''',
    )
    plain = subprocess.run(
        [sys.executable, script, "-x", "1"], input="in", capture_output=True, text=True, cwd=tmp_path
    )
    (tmp_path / "log.txt").unlink()
    done, table = profile(script, *PREDICT, "--", "-x", "1", input="in")
    assert (done.returncode, done.stdout) == (0, plain.stdout)
    assert (tmp_path / "log.txt").read_text() == "once"

    assert list(table.columns) == COLUMNS
    assert table.loc["smooth", ["file", "line", "calls", "verdict"]].tolist() == ["helpers.py", 2, 1, "LIKELY GO"]
    assert table.loc["checkpoint", ["basis", "verdict"]].tolist() == ["unknown", "UNCLEAR"]
    assert "writes files" in table.reason["checkpoint"]
    assert table.verdict["tiny"] == "LIKELY NO-GO"
    assert "operations on 4 values each: launch-bound" in table.reason["tiny"]
    assert set(table.basis) == {"predicted", "unknown"}
    # The loop in `checkpoint` stands in for it. Amdahl's law, over the regions that gain:
    gaining = table[1:].query("speedup > 1")
    assert {"smooth", "loop"} <= set(gaining.region)
    left = 1 - (gaining.share * (1 - 1 / gaining.speedup)).sum()
    assert table.speedup["(program)"] == pytest.approx(1 / left, rel=0.1)

    page = (tmp_path / "out" / "index.html").read_text()
    assert "&lt;script&gt;alert" in page
    assert "<script>" not in page
    assert str(tmp_path) not in page
    assert not page_faults(tmp_path / "out")


def test_a_script_that_raises_shows_its_own_traceback_and_what_ran(profile, tmp_path):
    text = f"import numpy as np\nu = np.ones(10**6)\n{HEAVY}\ndef fail():\n    return 1 / 0\nfail()\n"
    plain = subprocess.run([sys.executable, write(tmp_path, text=text)], capture_output=True, text=True)
    done, table = profile(tmp_path / "program.py", *PREDICT)
    assert done.returncode == 1
    assert done.stderr.startswith(plain.stderr)
    assert table.loc["loop", ["line", "verdict"]].tolist() == [3, "LIKELY GO"]


def test_an_imported_files_syntax_error_reads_as_under_python(tmp_path, capfd):
    write(tmp_path, "broken.py", "x = (")
    subprocess.run([sys.executable, script := write(tmp_path, text="import broken")])
    plain = capfd.readouterr().err
    assert record_script(str(script), [], tmp_path)[1] == 1
    assert capfd.readouterr().err == plain


def test_locals_and_deep_recursion_are_as_under_python(sites):
    sites(
        """
        def settings(rate):
            given = locals()
            for step in range(2): pass
            return given

        def down(n): return n and down(n - 1)

        assert (settings(1), down(997)) == ({"rate": 1}, 0)
        """
    )


@pytest.mark.slow
def test_a_program_may_change_its_folder_and_path(profile, tmp_path):
    (tmp_path / "data").mkdir()
    script = write(
        tmp_path,
        text=f"""
        import os, sys, tempfile, numpy as np
        sys.path.insert(0, "/")

        def load(name):
            u = np.ones(10**6) * len(open(name).read())
            {HEAVY}
            os.write(2, b"said once")

        def reload(name): load(name)

        os.chdir("data"); open("a", "w").close(); load("a")
        with tempfile.TemporaryDirectory() as folder:
            os.chdir(folder); open("b", "w").close(); reload(folder + "/b")
        """,
    )
    done, table = profile(script, *PREDICT)
    assert (done.returncode, done.stderr.count("said once")) == (0, 2)
    assert set(table.file) == {"program.py"}
    assert "FileNotFoundError" in table.reason["reload"]
    assert "/" not in table.reason["reload"]


@pytest.mark.slow
def test_ctrl_c_reports_the_loop_that_was_running(tmp_path):
    script = write(
        tmp_path, text=f"import numpy as np\nu = np.ones(10**6)\nwhile True:\n    {HEAVY}\n    print(flush=True)"
    )
    line = [sys.executable, "-m", "gonogo", "profile", script, "--out", tmp_path / "out", *PREDICT]
    with subprocess.Popen(line, stdout=subprocess.PIPE, stderr=subprocess.PIPE, start_new_session=True) as running:
        for _ in range(8):
            running.stdout.readline()
        os.killpg(running.pid, signal.SIGINT)
        running.communicate()
    assert running.returncode == 130
    assert "first" in pd.read_csv(tmp_path / "out" / "regions.csv").reason[1]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["missing.py"], "There is no script missing.py"),
        (["."], "is a folder"),
        (["book.ipynb"], "%%gonogo"),
        (["program.py", "--set", "treshold=3"], "threshold"),
        (["program.py", "--set", "threshold=-1"], "positive"),
        (["program.py", "--set", "run=nowhere"], "holds no run"),
        (["program.py", "--out", "mine"], "was not written by gonogo"),
    ],
)
def test_bad_input_is_refused_before_the_program_runs(cli, tmp_path, monkeypatch, arguments, message):
    monkeypatch.chdir(tmp_path)
    write(tmp_path, text="open('ran', 'w')")
    write(tmp_path, "book.ipynb")
    (tmp_path / "mine").mkdir()
    write(tmp_path / "mine", "regions.csv", "north,south")
    status, _, error = cli("profile", *arguments)
    assert (status, message in error, (tmp_path / "ran").exists()) == (2, True, False)


@pytest.mark.slow
def test_a_trial_has_the_programs_arguments_and_environment_and_runs_no_finalizer(profile, tmp_path):
    script = write(
        tmp_path,
        text="""
        import argparse, os, sys, time, numpy as np
        os.environ["VALUES"] = "8"

        class Solver:
            def __init__(self):
                self.u, self.steps, self.log = np.ones(10**6), 0, os.path.abspath("summary")
            def step(self):
                self.u, self.steps = np.sin(self.u), self.steps + 1
            def __del__(self):
                with open(self.log, "w") as file:
                    file.write(str(self.steps))

        def main():
            parser = argparse.ArgumentParser()
            parser.add_argument("--steps", type=int, default=1)
            x = np.ones(int(os.environ["VALUES"]))
            for _ in range(parser.parse_args().steps):
                x = np.cos(x)

        def waits():
            time.sleep(float(sys.stdin.read() or 0))
            return np.sin(np.ones(10))

        main(), waits()
        solver = Solver()
        for _ in range(9):
            solver.step()
        del solver
        """,
    )
    _, table = profile(script, *PREDICT, "--", "--steps", "50000", input="0.2")
    assert table.verdict["main"] == "LIKELY NO-GO"
    assert "operations on 8 values each: launch-bound" in table.reason["main"]
    assert table.basis["waits"] == "unknown"
    assert "so its work depends on something else" in table.reason["waits"]
    assert table.basis["Solver.step"] == "predicted"
    assert (tmp_path / "summary").read_text() == "9"


def test_regions_are_counted_and_imports_are_left_out(sites, tmp_path):
    write(tmp_path, "slow.py", "import time\nclass Wait:\n    time.sleep(0.5)")
    recording, found = sites(
        """
        import slow, time

        class Tree:
            def depth(self, n):
                time.sleep(0.001)
                return n and self.depth(n - 1) + 1

        def tiny(): pass

        def numbers():
            yield 1

        for k in range(3):
            Tree().depth(4), list(numbers())
        [tiny() for _ in range(50_000)]
        """
    )
    assert (found["Tree.depth"].calls, found["loop"].calls, found["loop"].line) == (15, 1, 14)
    assert found["Tree.depth"].seconds <= found["loop"].seconds <= recording.root.seconds  # a recursion counts once
    assert not {"tiny", "numbers"} & found.keys()
    assert recording.imports_s >= 0.5
    assert recording.root.seconds + recording.imports_s <= recording.wall_s


def test_a_probes_cost_that_was_measured_too_high_leaves_no_region_shorter_than_its_callees(sites):
    recording, found = sites(
        """
        import time
        __gonogo__[-1].recorder.probe_s = 1e-3
        def tiny(): pass
        def slow(): time.sleep(0.01)
        for k in range(2):
            slow(), [tiny() for _ in range(15_000)]
        """
    )
    assert 0.02 <= found["slow"].seconds <= found["loop"].seconds <= recording.root.seconds


def test_effects_are_seen_in_callees_and_in_any_call(sites):
    _, found = sites(
        """
        import os, socket, subprocess, numpy as np
        log = open("log", "w")

        def save(): np.save("a.npy", np.ones(3))
        def late(k): k == 30 and save()
        def load(): return np.load("a.npy")
        def start(): subprocess.run(["true"])
        def listen(): socket.socket().bind(("127.0.0.1", 0))
        def note(): log.write("x")
        def lazy():
            import colorsys
            print(colorsys)

        for k in range(40): late(k)
        load(), start(), listen(), note(), lazy()
        """
    )
    assert {name: site.why_untried for name, site in found.items() if site.kind == "function"} == {
        "save": "it writes files",
        "late": "it writes files",
        "load": "",
        "start": "it starts or signals processes",
        "listen": "it uses the network",
        "note": "it holds a file that is open for writing",
        "lazy": "",
    }
    assert found["load"].reads_files


@pytest.mark.slow
def test_numba_pools_and_pickles_find_the_functions_as_written(sites):
    sites(
        """
        import multiprocessing, pickle, sys, weakref, numba, numpy as np
        from concurrent.futures import ThreadPoolExecutor

        def total(x):
            s = 0
            for value in x:
                s += value
            return s

        def drop(x):
            alive = weakref.ref(x)
            del x
            return alive() is None

        if __name__ == "__main__":
            assert sum(ThreadPoolExecutor(2).map(total, [[1, 2]] * 9)) == 27
            for method in ("fork", "spawn"):
                with multiprocessing.get_context(method).Pool(1) as pool:
                    assert pool.map(total, [[1, 2]]) == [3]
            assert drop(np.ones(9))
            assert numba.njit(total)(np.ones(3)) == 3
        """
    )


def test_inputs_too_large_to_copy_make_a_region_unknown(sites):
    _, found = sites(
        """
        import numpy as np
        from numpy.lib.stride_tricks import as_strided
        huge = as_strided(np.ones(1), (2**44,), (8,))  # never read

        def count(x): return len(x)
        count(huge)
        """
    )
    assert "too large to copy" in found["count"].why_untried


def test_the_call_that_stands_for_most_of_the_time_is_the_one_kept(sites):
    _, found = sites(
        """
        import numpy as np
        def work(x): return np.sort(np.sin(x))
        for n in (10, 1000, 2_000_000, 10): work(np.arange(n))
        """
    )
    assert found["work"].sample.size > 16_000_000


@pytest.mark.slow
def test_a_cell_keeps_its_variables_and_value(tmp_path):
    cells = [
        "%load_ext gonogo",
        f"import numpy as np\ndef smooth(u):\n    {HEAVY}\n    return u\nbefore, calls = smooth.__code__, []",
        f"%%gonogo --set run={RECORDED} --out {tmp_path}\nv = smooth(np.ones(10**6))\ncalls.append(1)\nv.shape",
        "assert (_, calls, smooth.__code__) == ((10**6,), [1], before) and v[0] > 1.9",
        "%%gonogo --quick\ncalls.append(2)",
        f"%%gonogo --set run={RECORDED}\nw = 1\n1 / 0",
        "assert (w, calls) == (1, [1])",
        "%%gonogo\nawait w",
        f"%%gonogo --set run={RECORDED}\n7;  # quiet",
        "assert _ != 7",
    ]
    driver = (
        "import IPython, sys; s = IPython.InteractiveShell.instance(); print([s.run_cell(c, True).success for c in {}])"
    )
    done = subprocess.run([sys.executable, "-c", driver.format(cells)], capture_output=True, text=True, cwd=tmp_path)
    assert done.stdout.endswith("[True, True, True, True, False, False, True, False, True, True]\n"), (
        done.stdout + done.stderr
    )
    assert "'await' outside function, in line 2" in done.stderr
    assert "LIKELY GO: This cell is predicted" in done.stdout
    assert pd.read_csv(tmp_path / "regions.csv").query("region == 'smooth'").file.tolist() == ["cell"]


@pytest.mark.gpu
@pytest.mark.parametrize(
    ("program", "region", "verdicts"),
    [("galaxy", "loop", {"GO"}), ("options", "price", {"LIKELY GO"}), ("alignment", "warp", {"NO-GO", "UNCLEAR"})],
)
def test_a_gpu_measures(profile, program, region, verdicts):
    done, table = profile(PROGRAMS / f"{program}.py")
    assert (done.returncode, table.basis[region]) == (0, "measured"), done.stderr
    assert table.verdict[region] in verdicts or "in doubt" in table.reason[region]


def test_a_short_call_that_was_copied_cold_stands_for_its_warm_fellows(tmp_path):
    cold_s, usual_s, unlike_s = 154e-6, 9e-6, 1.0
    counts = {duration_bin(cold_s): 1, duration_bin(usual_s): 999, duration_bin(unlike_s): 1}
    seconds = {duration_bin(each): each * counts[duration_bin(each)] for each in (cold_s, usual_s, unlike_s)}
    sample = Sample(tmp_path, 0, 0, cold_s)
    assert sample.typical_s(seconds, counts, warm_s=32e-6) == pytest.approx(usual_s, rel=0.02)


@pytest.mark.parametrize(("region_s", "cores"), [(9.7, 1), (5, 2.2)])
def test_threads_that_spin_after_an_import_are_not_the_programs_work(tmp_path, region_s, cores):
    site, root = Mock(), Node()
    root.seconds, root.add(site).seconds = 10, region_s
    region = Judged(site, Finding("measured", speedups=(0.5,)), 2, 16)
    recording = Recording(root, 0, 10, 2.2, tmp_path, [])
    assert Answer("program.py", recording, [region], 2, 16, "measured", "", 0).busy_cores == cores

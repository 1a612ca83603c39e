"""Writes the figures of the README and the manual from the recorded run.

Each function here fills the place between `<!-- its name -->` and `<!-- end -->`. usage: python tools/figures.py
"""

import re
from collections.abc import Iterable, Sequence
from pathlib import Path

import pandas as pd

import gonogo
from gonogo.profile.cards import CARDS
from gonogo.report import wording
from gonogo.report.text import count, duration, gain, number, pace, ratio, size_of
from gonogo.results.folders import PROJECT, RECORDED
from gonogo.results.verdict_settings import THRESHOLD
from gonogo.results.verdicts import DEFAULT_ONLY

PAGES = [PROJECT / "README.md", *sorted(PROJECT.glob("docs/*.md"))]
RUN = gonogo.load(RECORDED)
OFFLOAD = PROJECT / "results/offload"  # from tools/run_speed.py and tools/numpy_tests.py
PROFILE = PROJECT / "results/profile"  # from tools/accuracy.py
_PUBLIC = {"public": "Open to the fit", "set aside": "Set aside"}


def _table(header: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    lines = ["| " + " | ".join(row) + " |" for row in (header, *rows)]
    return "\n".join([lines[0], "|---" * len(header) + "|", *lines[1:]])


def _cases(workload: str, params: str, placement: str) -> pd.DataFrame:
    query = "status == 'ok' and workload == @workload and params == @params and placement == @placement"
    return RUN.timings.query(query).set_index("impl")


def _lead(*case: str) -> float:
    times = _cases(*case).median_us
    return times.drop("gonogo").min() / times["gonogo"]


def _time_and_lead(*case: str) -> str:
    return f"{number(_cases(*case).median_us['gonogo'])} ({ratio(_lead(*case))})"


def verdicts() -> str:
    works = {
        "lu_factor": "LU factorization of an n × n matrix (the factors stay on the GPU)",
        "cholesky_solve nrhs=1": "A solve with an n × n matrix, given its Cholesky factor",
        "chain length=8": "A chain of 8 such solves",
        "fft": "A 1D Fourier transform of n points",
        "scale": "One pass over memory: multiplying an array by a number",
        "poisson_solve batch=1": "The pressure solve: a fluid around an obstacle, on a grid nx cells wide",
        "batch_solve": "Solving a stack of systems: many small n × n ones at once",
    }

    def cell(line: pd.DataFrame) -> str:
        return f"**{wording.claim(line)}**<br>{pace(line.speedup.iloc[-1])} at {size_of(line.iloc[-1])}"

    rows = []
    for name, work in works.items():
        lines = wording.ends(found := RUN.verdicts[RUN.verdicts.series == name]).values()
        work += f" ({DEFAULT_ONLY})" if found.caveats.str.contains(DEFAULT_ONLY).any() else ""
        rows.append([work, *map(cell, lines)])
    return _table(["Work", "From NumPy arrays, copied in every call", "Data already on the GPU"], rows)


def leads() -> str:
    solve, fft = ("cholesky_solve", "n=4096 nrhs=1", "resident"), ("fft", "n=4194304")
    set_up = duration(RUN.records["solvers"].exhibit("anatomy/cholesky_solve/n=4096/nrhs=1")["prepare_us"])
    one_kernel = "It factors in a single launch"
    rows = {
        "LU factorization, n = 4096": (("lu_factor", "n=4096", "resident"), one_kernel),
        "Cholesky factorization, n = 4096": (("cholesky_factor", "n=4096", "resident"), one_kernel),
        "A repeated Cholesky solve, n = 4096": (
            solve,
            f"It inverts the factor once, in {set_up}, and then only multiplies. The others need no such set-up",
        ),
        "An FFT of 4,194,304 points, from NumPy arrays": (
            (*fft, "host"),
            f"Mostly faster copies. With the data on the GPU, it is {pace(_lead(*fft, 'resident'))}",
        ),
    }
    return _table(
        ["gonogo’s call", "Against other GPU code", "Why"],
        [[name, pace(_lead(*case)), why] for name, (case, why) in rows.items()],
    )


def dense() -> str:
    sizes = (64, 256, 1024, 4096)
    cases = {
        "Cholesky": ("cholesky_factor", "", "resident"),
        "Cholesky, from NumPy arrays": ("cholesky_factor", "", "upload"),
        "LU": ("lu_factor", "", "resident"),
        "Cholesky solve, 1 column": ("cholesky_solve", " nrhs=1", "resident"),
        "The same, from NumPy arrays": ("cholesky_solve", " nrhs=1", "host"),
        "Cholesky solve, 16 columns": ("cholesky_solve", " nrhs=16", "resident"),
        "LU solve, 1 column": ("lu_solve", " nrhs=1", "resident"),
        "LU solve, 16 columns": ("lu_solve", " nrhs=16", "resident"),
        "A chain of 8 Cholesky solves": ("chain", " length=8", "resident"),
    }
    rows = [
        [label, *(_time_and_lead(workload, f"n={n}{more}", placement) for n in sizes)]
        for label, (workload, more, placement) in cases.items()
    ]
    return _table(["n =", *map(str, sizes)], rows)


def largest() -> str:
    rows = [
        [label, *(_time_and_lead(workload, "n=8192", placement) for placement in ("resident", "upload"))]
        for label, workload in {"Cholesky": "cholesky_factor", "LU": "lu_factor"}.items()
    ]
    return _table(["n = 8192", "Data on the GPU", "From NumPy arrays"], rows)


def stacks() -> str:
    cases = [("batch_solve", "resident"), ("batch_solve", "host"), ("batch_lu", "resident")]
    cases += [("batch_cholesky", "resident")]
    rows = [
        [f"`{params}`", *(_time_and_lead(workload, params, at) for workload, at in cases)]
        for params in RUN.verdicts.query("workload == 'batch_solve'").params.unique()
    ]
    return _table(["Stack", "`solve`", "`solve`, from NumPy arrays", "`LU`", "`Cholesky`"], rows)


def fft() -> str:
    lengths = ("fft", 2**10), ("fft", 2**18), *((name, 2**22) for name in ("fft", "ifft", "irfft"))
    cases = [(name, n, count(n)) for name, n in lengths]
    rows = [
        [
            f"`{name}`, {label}",
            *(_time_and_lead(name, f"n={n}", placement) for placement in ("host", "pinned", "resident")),
            number(_cases(name, f"n={n}", "cpu").median_us.min()),
        ]
        for name, n, label in (*cases, ("fft2", 4096, "4096²"), ("rfft2", 4096, "4096²"), ("rfftn", 256, "256³"))
    ]
    return _table(["Transform", "From NumPy arrays", "From pinned memory", "Data on the GPU", "Fastest CPU"], rows)


def multigrid() -> str:
    cases = [("vcycle", 372, 1), ("vcycle", 372, 16), ("vcycle", 5952, 1)]
    cases += [("poisson_solve", 372, 1), ("poisson_solve", 372, 16), ("poisson_solve", 1488, 1)]
    rows = []
    for workload, nx, batch in cases:
        resident, host, cpu = (
            _cases(workload, f"nx={nx} ny={nx // 6} batch={batch}", at) for at in ("resident", "host", "cpu")
        )
        times = resident.median_us["gonogo"], host.median_us["gonogo"], cpu.median_us.min(), host.median_us["stepwise"]
        set_ups = host.setup_us["gonogo"], cpu.setup_us[cpu.index.str.startswith("pyamg")].min()
        work = f"{'One cycle' if workload == 'vcycle' else 'Solve to 1e-8'}, {batch} × {nx} × {nx // 6}"
        rows.append([work, *map(number, (*times, *set_ups))])
    header = [
        "Work, batch × grid",
        "Data on the GPU",
        "From NumPy arrays",
        "Fastest CPU",
        "Plain CuPy, from NumPy arrays",
    ]
    return _table([*header, "Set-up", "PyAMG's set-up"], rows)


def flows() -> str:
    cases = {
        "`update` and solve, 372 × 62": ("poisson_step", "nx=372 ny=62"),
        "`update` and solve, 1488 × 248": ("poisson_step", "nx=1488 ny=248"),
        "Stretched, 1024²": ("poisson_stretched", "n=1024"),
        "Stretched, 1024², after `prepare()`": ("poisson_stretched", "n=1024"),
        "Around a ball, 256³": ("poisson_3d", "n=256"),
        "Periodic channel, 128³": ("poisson_channel", "n=128"),
        "Periodic channel, 128³, after `prepare()`": ("poisson_channel", "n=128"),
        "Baffles, 1024²": ("poisson_baffles", "n=1024"),
        "Porous, 1024²": ("poisson_porous", "n=1024"),
        "Rock, 128³": ("poisson_rock", "n=128"),
    }
    rows = []
    for work, case in cases.items():
        resident, host, cpu = (_cases(*case, at).median_us for at in ("resident", "host", "cpu"))
        ours, fastest = "gonogo_direct" if "prepare" in work else "gonogo", f"{number(cpu.min())} (`{cpu.idxmin()}`)"
        rows.append([work, number(resident[ours]), number(host[ours]), fastest, number(host["stepwise"])])
    return _table(
        ["Flow", "Data on the GPU", "From NumPy arrays", "Fastest CPU", "Plain CuPy, from NumPy arrays"], rows
    )


def levels() -> str:
    found = RUN.records["memory"].exhibit("levels")
    rates, sizes = dict(zip(found["mib"], found["gbs"], strict=True)), (1, 4, 16, 24, 32, 64, 512)
    return _table(["Each array, MiB", *map(str, sizes)], [["GB/s", *(number(rates[mib]) for mib in sizes)]])


def clocks() -> str:
    found = RUN.records["memory"].exhibit("nvbench")
    names = {"harness": "The harness", "batch": "nvbench, batch", "cold": "nvbench, cold"}
    rows = [
        [
            name,
            f"{found[f'{key}_us']:.2f}",
            f"{found[f'{key}_launches']:,}",
            f"{found['harness_us'] / found[f'{key}_us'] - 1:+.2%}",
        ]
        for key, name in names.items()
    ]
    return _table(["Clock", "µs per launch", "Launches", "The harness differs by"], rows)


def studies() -> str:
    rows = []
    for name, found in RUN.verdicts.groupby("study", sort=False):
        sweeps = RUN.records[name].sweeps
        resumed = " after it resumed" if sum(not sweep["finished"] for sweep in sweeps) > 1 else ""
        counts = (str((found.verdict == verdict).sum()) for verdict in ("GO", "NO-GO", "UNCLEAR"))
        rounds = "–".join(map(str, sorted({found.rounds.min(), found.rounds.max()})))
        width = f"{(found.high / found.low).median():.2f}"
        rows.append([f"`{name}`", f"{sweeps[-1]['seconds']:.0f} s{resumed}", rounds, *counts, width])
    return _table(["Study", "Time to measure", "Rounds", "GO", "NO-GO", "UNCLEAR", "Median high ÷ low"], rows)


def cards() -> str:
    header = ["GPU", "Memory, GB", "Memory, GB/s", "PCIe, GB/s", "float32, TFLOP/s", "float64", "float64 products"]
    return _table(header, [[card.name, *(f"{figure:,g}" for figure in card[2:])] for card in CARDS])


def accuracy() -> str:
    """Each program counts twice: small and large."""
    found = pd.read_csv(PROFILE / "accuracy.csv")
    is_go, truth = found.verdict.str.removeprefix("LIKELY ") == "GO", found.true_speedup
    claims = {
        "On the right side of 2×, or UNCLEAR where the truth is from 1.3× to 3×": (is_go == (truth > THRESHOLD)).mask(
            found.verdict == "UNCLEAR", truth.between(1.3, 3)
        ),
        "The speed-up is within a factor of 2, counting all above 30× as 30×": (
            found.speedup.clip(upper=30) / truth.clip(upper=30)
        ).between(1 / 2, 2),
        "The size from which it pays is within a factor of 4": found["size"].between(
            found.true_size_least / 4, found.true_size_most * 4
        ),
    }
    groups = {
        f"{basis.capitalize()}{', set aside' * is_aside}": (found.basis == basis)
        & ((found.source == "set aside") == is_aside)
        for basis in ("measured", "predicted")
        for is_aside in (False, True)
    }
    rows = [
        [claim, *(f"{holds[each].sum()} of {each.sum()}" for each in groups.values())]
        for claim, holds in claims.items()
    ]
    return _table(["", *groups], rows)


def accuracy_programs() -> str:
    found = pd.read_csv(PROFILE / "accuracy.csv").dropna(subset="repository").drop_duplicates("name", keep="last")
    links = "[" + found.name + "](https://github.com/" + found.repository + ")"
    rows = [[label, ", ".join(links[found.source == source])] for source, label in _PUBLIC.items()]
    return _table(["Public programs", "Repositories"], rows)


def accuracy_cards() -> str:
    found = pd.concat(pd.read_csv(PROFILE / f"{card}.csv") for card in ("h100", "h200")).set_index(["name", "gpu"])
    columns = [(card, column) for card in ("H100", "H200") for column in ("estimated_s", "run_s")]
    rows = [
        [f"`{name}`", *(duration(1e6 * found.loc[(name, card), column]) for card, column in columns)]
        for name in found.index.unique("name")
    ]
    return _table(["Program", "H100, estimated", "H100, run", "H200, estimated", "H200, run"], rows)


def _speeds(*names: str) -> pd.DataFrame:
    found = pd.concat(pd.read_csv(OFFLOAD / f"{name}.csv") for name in names)
    return found.assign(gain=found.python_s / found.run_s)


def run_speed() -> str:
    rows = [
        [
            row.what,
            *(duration(1e6 * seconds) for seconds in (row.python_s, row.run_s)),
            gain(row.gain),
            gain(row.python_s / row.port_s) if pd.notna(row.port_s) else "",
        ]
        for row in _speeds("speed", "little_gain").itertuples()
    ]
    return _table(["Program", "`python`", "`gonogo run`", "Speed-up", "Swapping NumPy for CuPy"], rows)


def run_overhead() -> str:
    found = pd.read_csv(OFFLOAD / "overhead.csv")
    header = ["µs", *(f"`{operation}`" for operation in found.operation)]
    return _table(header, [["CuPy", *map(number, found.cupy_us)], ["`gonogo run`", *map(number, found.run_us)]])


def run_public() -> str:
    found = _speeds("public").sort_values("gain", ascending=False)
    bands = {"Over 2×": (2, float("inf")), "1× to 2×": (1, 2), "Slower": (0, 1)}
    rows = []
    for label, ends in bands.items():
        chosen = found[found.gain.between(*ends, inclusive="right")]
        links = (f"[{row.name}](https://github.com/{row.repository}) {gain(row.gain)}" for row in chosen.itertuples())
        rows.append([label, str(len(chosen)), ", ".join(links)])
    return _table(["Speed-up", "Count", "Programs"], rows)


def run_numpy() -> str:
    found = pd.read_csv(OFFLOAD / "numpy.csv")
    rows = [[row.suite, *(f"{n:,}" for n in (row.tests, row.passed, row.used_gpu))] for row in found.itertuples()]
    passed, tests = found.passed.sum(), found.tests.sum()
    rows.append(["All", f"{tests:,}", f"{passed:,} ({passed / tests:.1%})", f"{found.used_gpu.sum():,}"])
    return _table([f"NumPy {found.numpy[0]}", "Pass under `python`", "Pass under `run`", "Use the GPU"], rows)


def filled(page: Path) -> str:
    places = re.compile(r"<!-- (\w+) -->\n.*?<!-- end -->", re.DOTALL)
    return places.sub(lambda place: f"<!-- {place[1]} -->\n\n{globals()[place[1]]()}\n\n<!-- end -->", page.read_text())


if __name__ == "__main__":
    for path in PAGES:
        path.write_text(filled(path))

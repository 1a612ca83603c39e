"""Holds `gonogo profile` against ports by hand of the programs in tools/programs. It needs a GPU.

    python tools/accuracy.py results/profile/accuracy.csv [PROGRAM ...]

Each program is profiled once. Its hottest region is then measured, and predicted as it would be with no GPU.
"""

import re
import statistics
import sys
from contextlib import closing, redirect_stdout
from io import StringIO
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, NamedTuple

import pandas as pd
import scipy.sparse

from gonogo.gpu.device import cp
from gonogo.harness import clocks, machine, threads
from gonogo.harness.worker import Worker
from gonogo.user_code.port import model
from gonogo.user_code.profile.command import record_script
from gonogo.user_code.profile.trials import Trials

PROGRAMS = Path(__file__).with_name("programs")


class HandPort(NamedTuple):
    """The program's text with CuPy imported. `work` is timed, between `up` and `down` of the names that cross."""

    region: str  # its name in the profile, and its line if that is no function
    work: str  # a statement, or the region's own lines as first:last
    up: str = ""
    down: str = "result"
    before: str = ""  # after the program has run, and untimed


_NETWORK = "weights = {'in': a, 'out': b}; result = trainer(x, y)(weights, 20)"
HAND_PORTS = {
    "alignment": HandPort("warp", "result = warp(a, b)", "a b", before="a, b = np.sin(t), np.cos(t)"),
    "clusters": HandPort("main", "result = main(points, 16)", "points"),
    "deblur": HandPort("deblur", "result = deblur(image, 2.0, 8)", "image"),
    "fractal": HandPort("escape_times", "result = escape_times(c, 25)", "c"),
    "galaxy": HandPort("Galaxy.step", "Galaxy(p, v).step(0.01)", "p v", "p v", "p, v = vars(galaxy).values()"),
    "medians": HandPort("outliers", "outliers(window)", "window", "", "window = signal[:501]"),
    "membrane": HandPort("deflection", "result = deflection(stiffness, load)", "stiffness load"),
    "network": HandPort("trainer.<locals>.train", _NETWORK, "x y a b", "a b", "a, b = weights.values()"),
    "options": HandPort("price", "result = price(rng, 40_000, 252)"),
    "ranking": HandPort("loop 10", "10:12", "links rank", "rank", "count = 0"),
    "readings": HandPort("calibrate", "result = calibrate(raw)", "raw"),
    "soliton": HandPort(
        "Fibre.propagate",
        "fibre.dispersion = d; result = fibre.propagate(pulses, 30)",
        "d pulses",
        before="d = fibre.dispersion",
    ),
    "spectrum": HandPort("statements 7", "7:9", "samples", "variances"),
    "tracker": HandPort("track", "result = track(path)", "path F H"),
}


def _ported_text(text: str) -> str:
    text = text.replace("import numpy as np", "import cupy as np").replace("from numpy", "from cupy")
    text = text.replace("np.random.default_rng", "np.random.RandomState")  # which has `normal`
    text = re.sub(r"^import scipy", "import cupyx.scipy as scipy, cupyx.scipy", text, flags=re.MULTILINE)
    return text.replace("from scipy", "from cupyx.scipy")


def _uploaded(value: Any) -> Any:
    from cupyx.scipy.sparse import csr_matrix

    return csr_matrix(value) if scipy.sparse.issparse(value) else cp.asarray(value)


def by_hand(path: Path, port: HandPort) -> tuple[float, float]:
    """The seconds of the region on the CPU, and ported with its transfers."""
    lines = path.read_text().splitlines()
    span = re.fullmatch(r"(\d+):(\d+)", port.work)
    work = compile("\n".join(lines[int(span[1]) - 1 : int(span[2])]) if span else port.work, "work", "exec")
    definitions = "\n".join(lines[: int(span[1]) - 1] if span else lines[:-1])  # the last line runs the work
    on_cpu: dict[str, Any] = {"__name__": "__main__"}
    on_gpu = dict(on_cpu)
    exec(f"{definitions}\n{port.before}", on_cpu)
    exec(_ported_text(definitions), on_gpu)

    def ported() -> None:
        on_gpu.update({name: _uploaded(on_cpu[name]) for name in port.up.split()})
        exec(work, on_gpu)
        for name in port.down.split():
            cp.asnumpy(on_gpu[name])
        clocks.wait()

    def seconds(call: clocks.Call, scope: dict[str, Any], most: int) -> float:
        times: list[float] = []
        while len(times) < most or (sum(times) < 1e5 and len(times) < 100):
            exec(port.before if span else "", scope)
            times.append(clocks.wall_us(call))
        return min(statistics.median(times), *times[:most]) / 1e6

    gpu_s = seconds(ported, on_gpu, 3)
    return seconds(lambda: exec(work, on_cpu), on_cpu, 1), gpu_s


def row(path: Path, port: HandPort, worker: Worker) -> dict[str, Any]:
    with redirect_stdout(StringIO()):
        cpu_s, gpu_s = by_hand(path, port)
    threads.wait_until_idle()
    found: dict[str, Any] = {"program": path.stem, "region": port.region, "hand_speedup": cpu_s / gpu_s}
    found["hand_gpu_s"] = gpu_s
    with TemporaryDirectory() as copies:
        recording, _ = record_script(str(path), [], Path(copies))
        for basis in ("measured", "predicted"):
            trials = Trials(recording, model.load(), 2, basis == "measured")
            sites = [node.key for node in recording.root if node.key]
            site = next(each for each in sites if port.region in (each.name, f"{each.name} {each.line}"))
            trials.run([site], worker)
            finding = trials.findings[site]
            found |= {f"{basis}_speedup": finding.speedup, f"{basis}_gpu_s": finding.gpu_s}
            print(path.stem, basis, finding.reason(2), file=sys.stderr)
    return found | {"gpu": machine.describe()["gpu"], "cores": threads.cores()}


if __name__ == "__main__":
    Path(sys.argv[1]).parent.mkdir(exist_ok=True)
    rows = []
    with closing(Worker()) as shared:
        for name in sys.argv[2:] or HAND_PORTS:
            rows.append(row(PROGRAMS / f"{name}.py", HAND_PORTS[name], shared))
            pd.DataFrame(rows).to_csv(sys.argv[1], index=False, float_format="%.4g")
    print(pd.DataFrame(rows).to_string())

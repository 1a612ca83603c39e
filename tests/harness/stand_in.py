"""A stand-in for a GPU, whose arrays are NumPy's. It is enough to follow GPU cases through the harness."""

import numpy as np

from gonogo.harness import bench, clocks, load, machine, placement, rounds, sweep
from gonogo.user_code import decision, values
from tests.results.simulated import CEILINGS, MACHINE


def install(patch=setattr):
    for module in (bench, decision, rounds, sweep):
        patch(module, "why_no_gpu", str)
    patch(bench, "_trim_pools", list)
    patch(bench.ceilings, "undisturbed", lambda: {"ceilings": CEILINGS})
    patch(decision, "_CEILINGS", {})
    patch(machine, "describe", lambda: MACHINE)
    patch(machine, "disturbances", list)
    patch(machine, "energy_counter", lambda: None)
    patch(machine, "pcie_link", dict)
    patch(load, "gpu_disturbance", str)
    patch(load.CpuLoad, "figures", lambda _: {})  # other tests run beside this one
    patch(placement.Library, "upload", lambda _, x: x.copy())
    patch(placement.Library, "download", lambda _, y, out=None: y)
    patch(values, "upload", lambda value, plain=False: values.host_copy(value))
    patch(values, "download", lambda y, plain=False, out=None: y if out is None else np.copyto(out, y))
    patch(values, "cupy_generator", lambda rng: np.random.default_rng())
    patch(clocks, "wait", list)
    patch(clocks, "waited", lambda call: call)
    patch(clocks, "event_us", clocks.wall_us)

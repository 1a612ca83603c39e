"""Should a flow solver's pressure step move to the GPU?"""

from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import lru_cache, partial

import numba
import numpy as np

from gonogo.harness import threads
from gonogo.harness.case import Case, Trial, Workload
from gonogo.harness.placement import CPU, GONOGO, HOST, PINNED, RESIDENT, Step
from gonogo.multigrid import gallery, reference
from gonogo.multigrid.cpu import CpuCycle
from gonogo.multigrid.poisson import Poisson
from gonogo.multigrid.solver import Multigrid
from gonogo.studies import parameters
from gonogo.studies.checks import relative_max
from gonogo.studies.peers.stepwise import Stepwise

PARAMETERS = {"sizes": parameters.wholes(6), "batches": parameters.wholes(1), "seed": parameters.whole(0)}
GATE = 1e-4
_MOST_CELLS = 5952 * 992  # in a batch that the user did not ask for

# On each level: eleven steps of 9 flops on half the cells; b and three coefficients read going down and
# again going up, and x written once. All the levels together have 4/3 of the finest's cells.
_FLOPS, _BYTES, _FOOTPRINT = 66, 48, 30


def jobs(
    quick: bool, sizes: Sequence[int] | None = None, batches: Sequence[int] | None = None, seed: int = 3
) -> Iterator[Case]:
    for nx in sizes or ((372, 744) if quick else (372, 744, 1488, 5952)):
        ny = round(nx / 6)
        for batch in batches or ((1, 8) if quick else (1, 8, 16)):
            if batches or batch == 1 or batch * nx * ny <= _MOST_CELLS:
                yield from _cases(nx, ny, batch, seed)


@lru_cache(maxsize=1)
def _channel(nx: int, ny: int) -> Poisson:
    return gallery.channel(nx, ny)[0]


def _trials(problem: Poisson, batch: int, seed: int) -> list[Trial]:
    """Member k has seed + 2k. The second trial moves every member on to the next seed."""
    b = np.stack([gallery.right_hand_side(problem, seed + 2 * k).astype(np.float32) for k in range(batch + 1)])
    with ThreadPoolExecutor(threads.cores()) as pool:
        z = np.stack(list(pool.map(partial(reference.vcycle, problem), b)))
    return [Trial((b[k : k + batch],), relative_max(z[k : k + batch], axis=(1, 2)), GATE) for k in (0, 1)]


def _cases(nx: int, ny: int, batch: int, seed: int) -> Iterator[Case]:
    def on_cpu(split: bool) -> Step:
        cycle = CpuCycle([_channel(nx, ny)] * batch, numba.get_num_threads(), split)
        x = np.empty((batch, ny, nx), np.float32)  # held, as a solver would hold it
        flat = x.reshape(batch, -1)

        def step(b: np.ndarray) -> np.ndarray:
            cycle(b.reshape(batch, -1), flat)
            return x

        return step

    cells = batch * nx * ny
    work = Workload(
        "vcycle",
        "float32",
        {"nx": nx, "ny": ny, "batch": batch},
        lambda: _trials(_channel(nx, ny), batch, seed),
        flops=_FLOPS * cells,
        bytes=_BYTES * cells,
        footprint=_FOOTPRINT * cells,
    )
    for placement in (HOST, PINNED, RESIDENT):
        yield work.case("gonogo", placement, lambda: Multigrid([_channel(nx, ny)] * batch).vcycle, GONOGO)
        yield work.case("stepwise", placement, lambda: Stepwise(_channel(nx, ny), batch))
    yield from work.on_cpu("numba", partial(on_cpu, split=batch == 1))  # a batch runs a member to a core
    if batch > 1:
        yield work.case("numba_split", CPU, partial(on_cpu, split=True))

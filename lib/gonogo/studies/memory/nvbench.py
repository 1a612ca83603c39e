"""Times one copy kernel by the harness's clock and by NVIDIA's nvbench, on the same arrays and stream.

It runs as a process of its own, `python -m gonogo.studies.memory.nvbench DEVICE MIB FILE`, and writes JSON to FILE:
nvbench can run only once in a process, and ends the process on some errors.
"""

import json
import statistics
import sys
from functools import partial
from importlib import import_module
from pathlib import Path
from typing import Any

from gonogo.gpu.device import cp
from gonogo.harness import clocks
from gonogo.memory import passes
from gonogo.memory.passes import differences

_BATCHES = 20  # of the harness's, before nvbench and again after it, so that drift falls on both alike
_BATCH_S, _TIMEOUT_S = 0.2, 5.0


def compare(device: int, mib: int, scratch: Path) -> dict[str, Any]:
    """Times in microseconds a launch, and the words that each side's launches left wrong."""
    samples: list[float] = []
    wrong: list[int] = []

    def copy(state: Any) -> None:
        cp.cuda.Device(device).use()
        state.set_stream(cp.cuda.get_current_stream())
        pattern, source = passes.filled(mib, 0)
        target = cp.empty_like(source)
        launch = partial(passes.copy, source, target)
        batch = partial(clocks.event_us, launch, clocks.BATCH)

        def by_harness() -> None:
            batch()
            samples.extend(clocks.sample(batch, _BATCHES))

        for measure in (by_harness, lambda: state.exec(lambda _: launch(), batched=True), by_harness):
            target.data.memset_async(0, target.nbytes)
            measure()
            wrong.append(differences(target, cp.asarray(pattern)))

    bench = import_module("cuda.bench")
    benchmark = bench.register(copy)
    benchmark.set_stopping_criterion("sample-count")
    benchmark.set_batch_target_time(_BATCH_S)
    benchmark.set_timeout(_TIMEOUT_S)
    bench.run_all_benchmarks(["nvbench", "--devices", str(device), "--json", str(scratch)])

    (state,) = import_module("cuda.bench.results").BenchmarkResult.from_json(scratch)["copy"]
    if state.is_skipped:
        raise RuntimeError(state.skip_reason)
    found = {tag: summary.value for tag, summary in state.summaries.items()}
    return {
        "version": bench.__version__,
        "mib": mib,
        "wrong_words": sum(wrong),
        "harness_us": statistics.median(samples),
        "harness_launches": len(samples) * clocks.BATCH,
        "batch_us": 1e6 * found["nv/batch/time/gpu/mean"],
        "batch_launches": found["nv/batch/sample_size"],
        "cold_us": 1e6 * found["nv/cold/time/gpu/mean"],
        "cold_launches": found["nv/cold/sample_size"],
    }


if __name__ == "__main__":
    path = Path(sys.argv[3])
    path.write_text(json.dumps(compare(int(sys.argv[1]), int(sys.argv[2]), path.with_suffix(".nvbench.json"))))

"""The command `gonogo run`. Its process becomes the program's, so signals, pipes and the exit status need no care."""

import os
import subprocess
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NoReturn

from gonogo import parameters
from gonogo.gpu import driver
from gonogo.gpu.device import why_no_gpu

# A bare `raise` adds no frame, so Python itself reports the program's error, with none of gonogo's frames.
_BOOTSTRAP = """\
import sys
preloaded = set(sys.modules)
sys.path[:not sys.flags.safe_path] = [{lib!r}]
from gonogo.offload import program, sites
del sys.path[0]
try:
    program.main(preloaded, {is_module}, **{settings})
except BaseException as error:
    error.__traceback__ = sites.users_part(error.__traceback__.tb_next)
    raise
"""


def settings_of(given: Sequence[str], check: bool) -> dict[str, Any]:
    """The session's, from the values of `--set`."""
    pairs = parameters.pairs_of(given)
    for name in pairs.keys() - {"random"}:
        raise parameters.unknown("parameter of run", name, ["random"])
    source = parameters.one_of("numpy", "gpu")("random", pairs.get("random", "numpy"))
    return {"check": check, "random_on_gpu": source == "gpu"}


def lacks_gpu(is_required: bool) -> str:
    """Why there is no GPU, if that is known without starting CUDA."""
    reason = why_no_gpu() if is_required or not driver.cuda_version() else ""
    if reason and is_required:
        raise RuntimeError(f"A GPU is required, but {reason}.")
    return reason


def run(program: str, is_module: bool, arguments: Sequence[str], settings: dict, require_gpu: bool) -> NoReturn:
    if not is_module and not Path(program).exists():
        raise ValueError(f"There is no script {program}")
    if not is_module and program.endswith(".ipynb"):
        raise ValueError(f"{program} is a notebook: run %load_ext gonogo in it, and start a cell with %%gonogo --run")
    python = [sys.executable, *subprocess._args_from_interpreter_flags()]  # type: ignore[attr-defined]
    if reason := lacks_gpu(require_gpu):
        print(f"gonogo: running on the CPU, because {reason}.", file=sys.stderr, flush=True)
        os.execv(sys.executable, [*python, "-m" if is_module else "--", program, *arguments])
    bootstrap = _BOOTSTRAP.format(lib=str(Path(__file__).parents[2]), is_module=is_module, settings=settings)
    os.execv(sys.executable, [*python, "-c", bootstrap, program, *arguments])

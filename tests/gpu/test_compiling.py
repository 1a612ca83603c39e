"""Every kernel compiles for each GPU of `--architectures` that would be given it. NVRTC needs no GPU for that."""

import pkgutil
import re
from importlib import import_module
from importlib.util import find_spec
from pathlib import Path

import pytest

import gonogo
from gonogo.dense import factor
from gonogo.gpu.kernels import OPTIONS, Kernels

PARTS = {"dense/lu.cu": 2, "dense/stacks.cu": 2}  # how many tests share a file that is slow to compile
QUICK = {"fft/scaling.cu", "memory/passes.cu", "memory/scale.cu"}  # the rest take seconds each
MODULES = [m.name for m in pkgutil.walk_packages(gonogo.__path__, "gonogo.") if m.name != "gonogo.__main__"]
FILES = {k.path: k for name in MODULES for k in vars(import_module(name)).values() if isinstance(k, Kernels)}


def compilations(architectures):
    """One per file, or several for a file that takes long, so that parallel test workers can balance them."""
    for path, kernels in FILES.items():
        name = path.relative_to(Path(gonogo.__file__).parent).as_posix()
        parts, marks = PARTS.get(name, 1), [] if name in QUICK else [pytest.mark.slow]
        for part in range(parts):
            label = f"{name}-{part + 1}of{parts}" if parts > 1 else name
            for architecture in architectures:
                if int(architecture[3:]) >= factor.OLDEST_GENERATION or kernels not in (factor.LU, factor.CHOLESKY):
                    names = kernels.names[part::parts]
                    yield pytest.param(kernels, names, architecture, id=f"{label}-{architecture}", marks=marks)


def pytest_generate_tests(metafunc):
    if "architecture" in metafunc.fixturenames:
        architectures = metafunc.config.getoption("--architectures").split(",")
        metafunc.parametrize(("kernels", "names", "architecture"), list(compilations(architectures)))


def compile_for(kernels, names, architecture):
    from cuda.bindings import nvrtc
    from cuda.pathfinder import find_nvidia_header_directory

    cccl = Path(find_spec("cupy").origin).parent / "_core/include/cupy/_cccl"
    folders = [cccl / "cub", cccl / "thrust", cccl / "libcudacxx", find_nvidia_header_directory("cudart")]
    options = [*OPTIONS, f"--gpu-architecture={architecture}", *(f"-I{folder}" for folder in folders)]
    _, program = nvrtc.nvrtcCreateProgram(kernels.source.encode(), kernels.path.name.encode(), 0, [], [])
    for name in names:
        nvrtc.nvrtcAddNameExpression(program, name.encode())
    (status,) = nvrtc.nvrtcCompileProgram(program, len(options), [option.encode() for option in options])
    log = bytearray(nvrtc.nvrtcGetProgramLogSize(program)[1])
    nvrtc.nvrtcGetProgramLog(program, log)
    assert status == nvrtc.nvrtcResult.NVRTC_SUCCESS, f"{architecture}: {log.decode()}"
    cubin = bytearray(nvrtc.nvrtcGetCUBINSize(program)[1])
    nvrtc.nvrtcGetCUBIN(program, cubin)
    for name in names:
        assert nvrtc.nvrtcGetLoweredName(program, name.encode())[1] in cubin


def test_every_kernel_file_is_covered():
    assert set(FILES) == set(Path(gonogo.__file__).parent.rglob("*.cu"))


def test_lus_mailbox_acquires_at_the_scope_of_the_cluster():
    """No run can show this fault, since today's GPUs order more than the instruction promises."""
    from cuda.bindings import nvrtc

    header = factor.LU.path.with_name("instructions.cuh").read_text(encoding="utf-8")
    source = header + 'extern "C" __global__ void wait() { __shared__ MBarrier box; box.await(0); }'
    _, program = nvrtc.nvrtcCreateProgram(source.encode(), b"wait.cu", 0, [], [])
    nvrtc.nvrtcCompileProgram(program, 2, [b"--std=c++17", b"--gpu-architecture=compute_90"])
    ptx = bytearray(nvrtc.nvrtcGetPTXSize(program)[1])
    nvrtc.nvrtcGetPTX(program, ptx)
    assert re.search(r"try_wait\S*\.cluster", ptx.decode()) and re.search(r"\.acquire\S*\.cluster", ptx.decode())


def test_compiles(kernels, names, architecture):
    compile_for(kernels, names, architecture)

"""Picks one of several GPUs, by hiding the others from CUDA.

PyTorch, every thread and every child process then use that GPU too, and none leaves a context on another.
"""

import os

import pynvml

from gonogo.gpu import driver
from gonogo.gpu.device import why_no_gpu

_VISIBLE = "CUDA_VISIBLE_DEVICES"
_chosen: int | None = None


def installed() -> list[str]:
    """The names of the GPUs in nvidia-smi's order. This does not initialize CUDA."""
    try:
        pynvml.nvmlInit()
        handles = map(pynvml.nvmlDeviceGetHandleByIndex, range(pynvml.nvmlDeviceGetCount()))
        return [pynvml.nvmlDeviceGetName(handle) for handle in handles]
    except pynvml.NVMLError:
        return []


def offered() -> list[str]:
    """The CUDA_VISIBLE_DEVICES value for each device index. If a scheduler has set it, only its GPUs count."""
    if _VISIBLE in os.environ:
        return [entry.strip() for entry in os.environ[_VISIBLE].split(",") if entry.strip() not in ("", "-1")]
    return [str(index) for index in range(len(installed()))]


def choose_device(device: int | str | None) -> None:
    """Call it before anything uses a GPU. None leaves the choice to CUDA, which takes the first."""
    global _chosen
    if device is None:
        return
    if not str(device).isdecimal():
        raise ValueError(f"device is a GPU's index, from 0 up, not {device!r}")
    if (index := int(device)) == _chosen:
        return
    if _chosen is not None or driver.started():
        raise ValueError(f"This process already uses a GPU. Restart the kernel to change to device {index}")
    if index >= len(choices := offered()):
        where = f"{_VISIBLE} shows" if _VISIBLE in os.environ else "this machine has"
        hint = f". Choose from {', '.join(map(str, range(len(choices))))}" if choices else ""
        noun = "GPUs" if len(choices) > 1 else "GPU"
        raise ValueError(f"There is no device {index}: {where} {len(choices) or 'no'} NVIDIA {noun}{hint}")
    if _VISIBLE not in os.environ:
        os.environ["CUDA_DEVICE_ORDER"] = "PCI_BUS_ID"  # as nvidia-smi counts
    os.environ[_VISIBLE], _chosen = choices[index], index
    why_no_gpu.cache_clear()

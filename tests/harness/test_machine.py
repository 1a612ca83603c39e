"""The machine's description, from stand-ins for NVML's answers."""

from types import SimpleNamespace

import pynvml

from gonogo.harness import machine
from tests.facts import stating


def test_the_readings_and_the_hash_follow_the_device(monkeypatch):
    current = [0]
    gpu = dict.fromkeys(["major", "minor", "multiProcessorCount", "totalGlobalMem", "l2CacheSize"], 1) | {"name": b"G"}
    runtime = SimpleNamespace(
        getDevice=lambda: current[0], getDeviceProperties=lambda _: gpu, deviceGetPCIBusId=lambda device: f"bus{device}"
    )
    monkeypatch.setattr(machine, "cp", SimpleNamespace(cuda=SimpleNamespace(runtime=runtime)))
    monkeypatch.setattr(machine, "why_no_gpu", str)
    for name in ("_describe", "_handle"):
        monkeypatch.setattr(machine, name, machine.cache(getattr(machine, name).__wrapped__))
    answers = {
        "Init": list,
        "SystemGetDriverVersion": str,
        "DeviceGetHandleByPciBusId": str,
        "DeviceGetUUID": str,
        "DeviceGetMaxPcieLinkGeneration": len,
        "DeviceGetCurrPcieLinkWidth": {"bus0": 16, "bus1": 4}.get,
        "DeviceGetCurrentClocksThrottleReasons": {"bus0": 0, "bus1": 0x04}.get,
        "DeviceGetComputeRunningProcesses": lambda _: [],
    }
    for name, answer in answers.items():
        monkeypatch.setattr(machine.pynvml, f"nvml{name}", answer)
    first, calm = machine.describe(), machine.disturbances()
    current[0] = 1
    second = machine.describe()
    assert (first["pcie_width"], second["pcie_width"]) == (16, 4) and first["id"] != second["id"]
    assert calm == [] and stating(*machine.disturbances(), "throttled", "power")


def test_the_link_leaves_out_what_nvml_refuses(monkeypatch):
    def refused(_):
        raise pynvml.NVMLError(pynvml.NVML_ERROR_NOT_SUPPORTED)

    monkeypatch.setattr(machine, "_handle", int)
    monkeypatch.setattr(machine, "cp", SimpleNamespace(cuda=SimpleNamespace(runtime=SimpleNamespace(getDevice=int))))
    for name, value in {"CurrPcieLinkGeneration": 3, "CurrPcieLinkWidth": 8, "MaxPcieLinkWidth": 16}.items():
        monkeypatch.setattr(pynvml, f"nvmlDeviceGet{name}", lambda _, value=value: value)
    monkeypatch.setattr(pynvml, "nvmlDeviceGetGpuMaxPcieLinkGeneration", refused)
    assert machine.pcie_link() == {"generation": 3, "width": 8, "max_width": 16}

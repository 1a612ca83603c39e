"""Picking a GPU by index. No machine of the tests has two, so NVML's list is given."""

import os
from types import SimpleNamespace

import pytest

from gonogo import studies
from gonogo.gpu import choice, driver
from gonogo.gpu.device import cp

VISIBLE, ORDER = "CUDA_VISIBLE_DEVICES", "CUDA_DEVICE_ORDER"


@pytest.fixture
def three_gpus(monkeypatch):
    choice.why_no_gpu()
    monkeypatch.setattr(choice, "why_no_gpu", SimpleNamespace(cache_clear=list))
    monkeypatch.setattr(os, "environ", {name: os.environ[name] for name in os.environ.keys() - {VISIBLE, ORDER}})
    monkeypatch.setattr(choice, "installed", lambda: ["A", "B", "C"])
    monkeypatch.setattr(choice, "_chosen", None)
    monkeypatch.setattr(driver, "started", lambda: False)


@pytest.mark.usefixtures("three_gpus")
class TestChoice:
    def test_a_notebooks_index_is_nvidia_smis(self):
        studies.plan("machine", True, device=2)
        assert (os.environ[VISIBLE], os.environ[ORDER]) == ("2", "PCI_BUS_ID")

    def test_under_a_scheduler_it_counts_the_gpus_that_were_given(self):
        os.environ[VISIBLE] = "GPU-aa,GPU-bb"
        with pytest.raises(ValueError, match=r"device 2.*CUDA_VISIBLE_DEVICES.* 0, 1\b(?!,)"):
            choice.choose_device(2)
        choice.choose_device(1)
        choice.choose_device(1)  # a cell is run again
        assert os.environ[VISIBLE] == "GPU-bb" and ORDER not in os.environ
        with pytest.raises(ValueError, match=r"(?i)restart"):
            choice.choose_device(0)

    @pytest.mark.parametrize(("index", "message"), [("3", "0, 1, 2"), ("-1", "index")])
    def test_a_bad_index_is_refused_before_anything_is_made(self, cli, tmp_path, index, message):
        status, _, error = cli("report", "--device", index, "--out", tmp_path / "run")
        assert status == 2 and message in error and not list(tmp_path.iterdir())

    def test_the_command_chooses_before_it_starts_the_worker(self, cli, tmp_path, monkeypatch):
        def measure(*_):
            raise RuntimeError(f"saw {os.environ[VISIBLE]}")

        monkeypatch.setattr("gonogo.request.Request.measure", measure)
        assert "saw 1" in cli("report", "fft", "--device", "1", "--out", tmp_path)[2]


@pytest.mark.gpu
def test_a_process_that_has_used_a_gpu_cannot_change_it():
    cp.zeros(1)
    assert choice.offered()
    with pytest.raises(ValueError, match=r"(?i)restart"):
        choice.choose_device(0)

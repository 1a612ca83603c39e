"""The wheel's content, and the lists of dependencies.

.ci/install goes further, and runs a report from the wheel in a clean environment.
"""

import re
import subprocess
import sys
import tomllib
import zipfile

import pytest

from gonogo.gpu import driver
from gonogo.results.folders import PROJECT, RECORDED

METADATA = tomllib.loads((PROJECT / "pyproject.toml").read_text())["project"]


def test_the_wheel_holds_the_kernels_the_notebooks_and_the_recorded_run_only(tmp_path):
    builders = pytest.importorskip("hatchling.builders.wheel")
    (wheel,) = builders.WheelBuilder(str(PROJECT)).build(directory=str(tmp_path), versions=["standard"])
    held = {name for name in zipfile.ZipFile(wheel).namelist() if ".dist-info/" not in name}
    sources = {path for path in (PROJECT / "lib").rglob("*.*") if "__pycache__" not in path.parts}
    assert {".cu", ".cuh", ".css", ".j2"} < {path.suffix for path in sources}
    bundled = [*PROJECT.glob("notebooks/*.ipynb"), *RECORDED.iterdir()]
    expected = {str(path.relative_to(PROJECT / "lib")) for path in sources}
    assert held == expected | {f"gonogo/bundled/{path.relative_to(PROJECT)}" for path in bundled}


def test_the_messages_and_conda_name_what_the_package_needs():
    extras = METADATA["optional-dependencies"]
    for extra, wanted in driver.REQUIREMENTS.items():
        assert list(wanted.values()) == extras[extra]
    listed = re.findall(r"^ +- (\S+)", re.sub(r"-(base|core)\b", "", (PROJECT / "environment.yml").read_text()), re.M)
    assert {*METADATA["dependencies"], *extras["test"]} <= set(listed)


@pytest.mark.slow
def test_the_library_imports_without_cupy():
    code = "import sys; sys.modules['cupy'] = None; import gonogo; [getattr(gonogo, name) for name in gonogo.__all__]"
    assert subprocess.run([sys.executable, "-c", code], check=False).returncode == 0

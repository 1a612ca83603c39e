"""Runs NumPy's own installed tests as a user's code under `gonogo run`, with every size sent to the GPU.

    python tools/numpy_tests.py RESULTS.csv [PYTEST ARG ...]

It counts the tests that pass without gonogo, and lists those of them that fail with it. Where they fail because
arrays are not equal, `largest_difference` says by how much.
"""

import csv
import os
import re
import subprocess
import sys
from collections.abc import Iterator
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any
from xml.etree import ElementTree

import numpy as np
import pytest

SUITES = {
    "lib": ["numpy.lib.tests"],
    "linalg": ["numpy.linalg.tests"],
    "fft": ["numpy.fft.tests"],
    "indexing": ["numpy._core.tests.test_indexing", "numpy._core.tests.test_indexerrors"],
}
MODULES = [module for modules in SUITES.values() for module in modules]
DIFFERENCE = re.compile(r"Max absolute difference among violations: (\S+)")


def pytest_configure() -> None:
    """This file is also the plugin."""
    from gonogo.offload import dispatch, loading  # noqa: F401
    from gonogo.offload.session import session

    outside_packages = (name.rpartition(".")[2] for name in SUITES["indexing"])  # pytest imports them by these names
    loading.Finder(*MODULES, *outside_packages).install()
    session.start(large=0, small=0)


@pytest.fixture(autouse=True)
def count_operations(record_property: Any) -> Iterator[None]:
    from gonogo.offload.session import session

    before = session.operations
    yield
    record_property("operations", session.operations - before)


def outcomes(*arguments: str) -> dict[str, tuple[str, int]]:
    """By test: why it did not pass or "", and the operations that ran on the GPU."""
    with TemporaryDirectory() as folder:
        path = os.pathsep.join([str(Path(__file__).resolve().parent), *sys.path[1:]])
        options = "--assert=plain", "--tb=short", "-m", "not slow", "--junitxml=all.xml", "-ojunit_family=legacy"
        root = f"--rootdir={Path(np.__file__).parents[1]}"
        command = [sys.executable, "-m", "pytest", *options, root, *arguments, "--pyargs", *MODULES]
        subprocess.run(command, cwd=folder, env=os.environ | {"PYTHONPATH": path}, stdout=subprocess.DEVNULL)
        found = {}
        for case in ElementTree.parse(Path(folder, "all.xml")).iter("testcase"):
            ending = next((each for each in case if each.tag in ("failure", "error", "skipped")), None)
            why = "" if ending is None else " ".join(ending.get("message", ending.tag).split())
            count = sum(int(each.get("value", 0)) for each in case.iter("property"))
            found[f"{case.get('classname')}.{case.get('name')}"] = why, count
        return found


def main(results: str, *arguments: str) -> None:
    plain, ours = outcomes(*arguments), outcomes("-p", Path(__file__).stem, *arguments)
    with Path(results).open("w", newline="") as file:
        writer = csv.writer(file, lineterminator="\n")
        writer.writerow(["suite", "numpy", "tests", "passed", "used_gpu", "operations", "largest_difference", "failed"])
        for suite, modules in SUITES.items():
            names = [name for name, (why, _) in plain.items() if name.startswith(tuple(modules)) and not why]
            found = {name: ours.get(name, ("it did not run", 0)) for name in names}
            failed = {name: why for name, (why, _) in found.items() if why}
            print(*(f"{name}: {why[:150]}" for name, why in failed.items()), sep="\n")
            counts = [count for _, count in found.values()]
            difference = max(map(float, DIFFERENCE.findall(" ".join(failed.values()))), default="")
            figures = len(names), len(names) - len(failed), sum(map(bool, counts)), sum(counts), difference
            writer.writerow([suite, np.__version__, *figures, " ".join(name.split(".", 3)[3] for name in failed)])


if __name__ == "__main__":
    main(*sys.argv[1:])

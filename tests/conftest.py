import os
import subprocess
import sys

import pytest
from hypothesis import settings

from gonogo.gpu.device import why_no_gpu
from gonogo.results.folders import PROJECT

settings.register_profile("seeded", derandomize=True, max_examples=30, deadline=None, database=None)
settings.load_profile("seeded")
os.environ["PYTHONPATH"] = os.pathsep.join(filter(None, [str(PROJECT / "lib"), os.environ.get("PYTHONPATH")]))


def pytest_addoption(parser):
    parser.addoption("--require-gpu", action="store_true", help="stop, where GPU tests would be skipped")


def pytest_collection_modifyitems(config, items):
    if reason := why_no_gpu():
        if config.getoption("--require-gpu"):
            raise pytest.UsageError(f"A GPU is required, but {reason}.")
        for item in items:
            if item.get_closest_marker("gpu"):
                item.add_marker(pytest.mark.skip(reason=reason))


@pytest.fixture(scope="session")
def command():
    """Runs `gonogo` as a user does."""

    def run(*arguments, **options):
        line = [sys.executable, "-m", "gonogo", *map(str, arguments)]
        return subprocess.run(line, capture_output=True, text=True, check=False, **options)

    return run

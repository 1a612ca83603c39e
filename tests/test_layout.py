"""Who may import or name whom. Imports inside functions and those for type checking count too."""

import ast
import re
from graphlib import TopologicalSorter
from pathlib import Path

import pytest

import gonogo
from gonogo import studies

PACKAGE = Path(gonogo.__file__).parent
LIBRARY = ("dense", "fft", "gpu", "memory", "multigrid")
MODULES = {
    ".".join(path.relative_to(PACKAGE.parent).with_suffix("").parts).removesuffix(".__init__"): path
    for path in PACKAGE.rglob("*.py")
}


def imports_of(path):
    for node in ast.walk(ast.parse(path.read_text(encoding="utf-8"))):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            assert not node.level, f"{path} has a relative import"
            for alias in node.names:
                yield inner if (inner := f"{node.module}.{alias.name}") in MODULES else node.module


IMPORTS = {name: set(imports_of(path)) & MODULES.keys() for name, path in MODULES.items()}


def folder_of(module):
    return f"{module}.".split(".")[1]


@pytest.mark.parametrize("folder", LIBRARY)
def test_the_library_imports_nothing_from_the_tools(folder):
    used = {folder_of(other) for name, others in IMPORTS.items() if folder_of(name) == folder for other in others}
    assert used == {folder, "gpu"}


def test_no_import_cycle():
    assert len(list(TopologicalSorter(IMPORTS).static_order())) == len(MODULES) > 100


def test_the_tests_have_the_packages_folders():
    def folders(root):
        return {path.parent.name for path in root.glob("*/__init__.py")}

    assert folders(Path(__file__).parent) == folders(PACKAGE)


def test_the_shared_code_names_no_study_workload_or_implementation():
    names = {*studies.names(), *(study.notebook for study in studies.find().values())}
    for study in studies.names():
        cases = [job.describe() for job in studies.plan(study, True).jobs]
        names |= {case[key] for case in cases for key in ("workload", "impl") if key in case}
    names -= {"memory", "gonogo", "cupy", "scipy", "numba", "torch", "blas", "mkl"}  # also a ceiling, and packages
    parts = (".", "harness", "results", "report", "compare")
    shared = {PACKAGE / "user_code/page.py", *(path for part in parts for path in (PACKAGE / part).glob("*.py"))}
    shared.remove(PACKAGE / "results/format1.py")  # the oldest records did not declare their facts
    quoted = {
        (path.name, name) for path in shared for name in re.findall(r'"(\w+)"', path.read_text()) if name in names
    }
    assert quoted == {("__init__.py", "fft")}  # the library's `gonogo.fft`

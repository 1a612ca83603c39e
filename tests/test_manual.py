"""The examples of the README and the manual run, each in an empty folder, and their links lead somewhere."""

import os
import re
import shutil
import subprocess
import sys

import nbformat
import numpy as np
import pytest
import scipy.io
from PIL import Image

import gonogo
from gonogo.gpu.device import why_no_gpu
from gonogo.multigrid import channel
from gonogo.results import google
from gonogo.results.folders import PROJECT, RECORDED

PAGES = [PROJECT / "README.md", *sorted(PROJECT.glob("docs/*.md"))]
NEW_STUDY = PROJECT / "docs/adding-a-study.md"
NEEDS_GPU = re.compile(r'cupy|gonogo\.(Cholesky|LU|fft|upload)|device="gpu"')
OTHER_PROGRAMS = ("pip", "python3 -m venv", "conda", "jupyter", "nsys", "ncu")

# `gonogo` as the examples get it. Whole reports would take an hour, and other tests run them.
BRIEF = """
import dataclasses
from gonogo import cli, load, request
from gonogo.harness import ceilings, sweep

def carry_out(self, folder, fresh):
    for plan in self.plans:
        first = [job for job in sweep.select(plan, self._shared["only"]) if not job.needs_gpu][:1]
        sweep.sweep(dataclasses.replace(plan, jobs=first or sweep.select(plan, self._shared["only"])[:1]), folder)
    return load(folder)

ceilings.measure, request.Request.carry_out = dict, carry_out
cli.main()
"""
SHELL = """
gonogo() { if [ "$1" = report ]; then "$PYTHON" -c "$BRIEF" "$@"; else "$PYTHON" -m gonogo "$@"; fi; }
make() { command make --dry-run --directory "$PROJECT" "$@"; }
"""


def blocks(page, *languages):
    found = re.findall(r"^```(\w*)\n(.*?)^```$", page.read_text(), re.DOTALL | re.MULTILINE)
    assert {language for language, _ in found} <= {"python", "sh", ""}, f"No test runs a block of {page.name}"
    return [code for language, code in found if language in languages]


@pytest.mark.parametrize(
    "code",
    [
        pytest.param(code, id=f"{page.stem}-{k}{'-gpu' * gpu}", marks=[pytest.mark.gpu] * gpu)
        for page in PAGES
        for k, code in enumerate(blocks(page, "python"))
        for gpu in ([True] if NEEDS_GPU.search(code) else [False, True] if "gpu=" in code else [False])
        if page != NEW_STUDY
    ],
)
def test_a_python_example_runs(code, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    exec(code, names := {})
    for folder in tmp_path.glob("results/*"):
        names[folder.name] = gonogo.load(folder)
    assert not [own.faults for run in names.values() for own in getattr(run, "records", {}).values() if own.faults]


@pytest.fixture(scope="module")
def a_users_files(tmp_path_factory):
    folder = tmp_path_factory.mktemp("user")
    scipy.io.mmwrite(folder / "stiffness.mtx", np.eye(8) + 1)
    problem, b = channel(48, 8)
    Image.fromarray(problem.active).save(folder / "duct.png")
    np.savez(folder / "step.npz", east=problem.east, north=problem.north, extra=problem.extra, b=b)
    for name in ("h100", "before", "after", "node1", "node2"):
        (folder / "results" / name).mkdir(parents=True)
        shutil.copyfile(RECORDED / "memory.jsonl", folder / "results" / name / "memory.jsonl")
    (folder / "eigen.json").write_text(google.export(gonogo.load(folder / "results/h100"), None))
    return folder


@pytest.mark.parametrize("page", [page for page in PAGES if blocks(page, "sh", "")], ids=lambda page: page.stem)
def test_a_pages_commands_run(page, a_users_files, tmp_path):
    lines = [line for code in blocks(page, "sh", "") for line in code.splitlines()]
    if not (lines := [line for line in lines if not line.startswith(OTHER_PROGRAMS)]):
        pytest.skip("its commands are all another program's")
    shutil.copytree(a_users_files, tmp_path, dirs_exist_ok=True)
    environment = os.environ | {"PYTHON": sys.executable, "BRIEF": BRIEF, "PROJECT": str(PROJECT)}
    script = SHELL + "\n".join(lines)
    result = subprocess.run(["bash", "-exc", script], cwd=tmp_path, env=environment, capture_output=True, text=True)
    assert result.returncode == 0, result.stderr[-2000:] + result.stdout[-2000:]


def test_a_study_added_as_the_manual_says_gets_a_page(command, tmp_path, monkeypatch):
    for part in ("lib", "notebooks", "results/h100"):
        shutil.copytree(PROJECT / part, tmp_path / part)
    module, parameters, sweep = blocks(NEW_STUDY, "python")
    (tmp_path / "lib/gonogo/studies/sums.py").write_text(module)
    notebook = nbformat.read(PROJECT / "notebooks/summary.ipynb", 4)
    first = nbformat.v4.new_code_cell(parameters, metadata={"tags": ["parameters"]})
    notebook.cells = [nbformat.v4.new_markdown_cell("# Running sums"), first, nbformat.v4.new_code_cell(sweep)]
    nbformat.write(notebook, tmp_path / "notebooks/07_sums.ipynb")
    for name, opening, entry in (
        ("studies/__init__.py", "STUDIES = (", '"sums",'),
        ("report/notebooks.py", "NOTEBOOKS = {", '"sums": "07_sums",'),
    ):
        path = tmp_path / "lib/gonogo" / name
        path.write_text(path.read_text().replace(opening, opening + entry))

    monkeypatch.setenv("PYTHONPATH", str(tmp_path / "lib"), prepend=os.pathsep)
    result = command("report", "sums", "--quick", "--out", tmp_path / "run")
    assert result.returncode == 0, result.stderr
    assert (gonogo.load(tmp_path / "run").timings.status == "ok").sum() == (2 if why_no_gpu() else 6)
    assert "<title>Running sums" in (tmp_path / "run/07_sums.html").read_text()
    assert 'href="07_sums.html"' in (tmp_path / "run/index.html").read_text()


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.stem)
def test_every_link_leads_somewhere(page):
    assert page == PAGES[0] or f"(docs/{page.name})" in PAGES[0].read_text()
    for name, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text()):
        target = page.parent / name if name else page
        assert target.exists(), name
        if anchor:
            headings = re.findall(r"^#+ (.+)", target.read_text(), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings]

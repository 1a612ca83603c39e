"""`gonogo profile` and `%%gonogo`: run the code once, try its hot regions, and answer."""

import ast
import getopt
import pickle
import shlex
import signal
import subprocess
import sys
from collections.abc import Sequence
from contextlib import ExitStack, closing
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from gonogo.gpu.device import why_no_gpu
from gonogo.harness import machine, threads
from gonogo.harness.worker import Worker
from gonogo.parameters import pairs_of, unknown
from gonogo.results import folders, verdict_settings
from gonogo.results.folders import keep_users_files
from gonogo.user_code.port import model, sources
from gonogo.user_code.profile import page, program
from gonogo.user_code.profile.answer import Answer, Judged
from gonogo.user_code.profile.recorder import Recorder
from gonogo.user_code.profile.recording import Recording
from gonogo.user_code.profile.trials import Trials, hot_sites

_SETTINGS = "threshold", "run"
_LAST_VALUE = "__gonogo_value__"
# The program's own folder replaces the first entry of the path, as it would under `python`.
_BOOTSTRAP = (
    "import sys; sys.path[0] = {lib!r}; preloaded = set(sys.modules); from {module} import main; main(preloaded)"
)


@dataclass(frozen=True)
class Settings:
    """With `run`, the answer is predicted for that stored run's GPU, even where there is one to measure."""

    threshold: float
    model: model.Model
    run: Path | None

    @classmethod
    def read(cls, settings: Sequence[str], out: Path | None) -> "Settings":
        """Checks all that can be wrong before the program runs."""
        given = pairs_of(settings)
        for name in given.keys() - _SETTINGS:
            raise unknown("parameter of profile", name, _SETTINGS)
        run = folders.user_path(given["run"]) if "run" in given else None
        found = cls(
            verdict_settings.positive("threshold", given.get("threshold", verdict_settings.THRESHOLD)),
            model.load(run),
            run,
        )
        if out:
            folders.make_folder(out)
            keep_users_files(out, page.FILES)
        return found

    def answer(self, name: str, recording: Recording, ending: str) -> Answer:
        measures, cores = not (self.run or why_no_gpu()), threads.cores()
        with closing(Worker()) as worker:
            (trials := Trials(recording, self.model, self.threshold, measures)).run(hot_sites(recording), worker)
        sites = sorted(trials.findings, key=lambda site: -site.seconds)
        regions = [Judged(site, trials.findings[site], self.threshold, cores) for site in sites]
        basis = "measured" if measures else "predicted"
        return Answer(name, recording, regions, self.threshold, cores, basis, self._source(), trials.start_up_s, ending)

    def _source(self) -> str:
        if not (self.run or why_no_gpu()):
            return f"Each region was run with CuPy in NumPy’s place, on this machine’s {machine.describe()['gpu']}."
        why = "" if self.run else f", because {why_no_gpu()}"
        scaled = f" That run timed no {self.model.borrowed} kinds of operation: they are scaled from the recorded one."
        return (
            f"No GPU code was run{why}. The prediction sets this CPU against figures from another run "
            f"({self.model.gpu}, {self.model.date}).{scaled if self.model.borrowed else ''}"
        )


def record_script(script: str, arguments: Sequence[str], copies: Path) -> tuple[Recording, int]:
    """Runs the script, and gives its exit status too."""
    bootstrap = _BOOTSTRAP.format(lib=str(Path(__file__).parents[3]), module=program.__name__)
    handler = signal.signal(signal.SIGINT, lambda *_: None)  # Ctrl-C ends the program, and what ran is reported
    try:
        status = subprocess.run([sys.executable, "-c", bootstrap, copies, script, *arguments], check=False).returncode
    finally:
        signal.signal(signal.SIGINT, handler)
    if not (stored := copies / program.RECORDING).exists():
        how = f"signal {-status}" if status < 0 else f"os._exit or os.exec, with status {status}"
        raise RuntimeError(f"{Path(script).name} ended by {how}, so there is no profile")
    return pickle.loads(stored.read_bytes()), status


def profile_script(script: str, arguments: Sequence[str], settings: Sequence[str], out: Path | None) -> int:
    """Returns the script's exit status. Standard output is the script's alone."""
    if not (path := folders.user_path(script)).is_file():
        raise ValueError(f"{script} is a folder, not a script" if path.is_dir() else f"There is no script {script}")
    if path.suffix == ".ipynb":
        raise ValueError(f"{script} is a notebook: run %load_ext gonogo in it, and put %%gonogo at the top of a cell")
    checked = Settings.read(settings, out)
    with TemporaryDirectory(prefix="gonogo-") as copies:
        recording, status = record_script(script if Path(script) == path else str(path), arguments, Path(copies))
        ending = f"{path.name} ended with status {status}" if status else ""
        answer = checked.answer(path.name, recording, ending)
    print(f"\n{page.as_text(answer)}\n\n{page.write(answer, out or folders.new_folder())}", file=sys.stderr)
    return status if status >= 0 else 1


def profile_cell(shell: Any, line: str, cell: str) -> Any:
    """Runs the cell, shows the answer, and returns the value of the cell's last expression."""
    from IPython.core.error import UsageError
    from IPython.display import display

    __tracebackhide__ = True
    try:
        options, rest = getopt.getopt(shlex.split(line), "", ["out=", "set="])
        if rest:
            raise ValueError(f"%%gonogo takes --out DIR and --set NAME=VALUE, not {rest[0]!r}")
        out = next((folders.user_path(value).absolute() for option, value in options if option == "--out"), None)
        checked = Settings.read([value for option, value in options if option == "--set"], out)
    except (getopt.GetoptError, ValueError) as error:
        raise UsageError(str(error)) from None

    text = shell.transform_cell(cell)
    filename = shell.compile.cache(text, shell.execution_count)
    try:
        plain, tree = compile(text, filename, "exec"), sources.parsed(text, filename)
    except SyntaxError as error:  # which `await` at the top level is too
        raise UsageError(f"%%gonogo cannot run this cell: {error.msg}, in line {(error.lineno or 0) + 1}") from None
    if (
        tree.body
        and isinstance(last := tree.body[-1], ast.Expr)
        and not shell.displayhook.semicolon_at_end_of_expression(text)
    ):
        tree.body[-1] = ast.copy_location(ast.Assign([ast.Name(_LAST_VALUE, ast.Store())], last.value), last)
    with TemporaryDirectory(prefix="gonogo-") as copies, ExitStack() as afterwards:
        recorder, ending = Recorder(Path(copies), keeps_variables=True), "The cell did not run to its end"

        @afterwards.callback
        def show() -> None:
            answer = checked.answer("This cell", recorder.result, ending)
            display({"text/html": str(page.section(answer)), "text/plain": page.as_text(answer)}, raw=True)
            if out:
                page.write(answer, out)

        recorder.instrument_loaded()
        code = recorder.compiled(tree, filename, plain)
        with recorder.recording():
            exec(code, shell.user_global_ns, shell.user_ns)
        ending = ""
        return shell.user_ns.pop(_LAST_VALUE, None)

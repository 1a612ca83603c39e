"""Runs a script as `python` would, in a process of its own, and stores its `Recording`."""

import builtins
import os
import pickle
import sys
from importlib.machinery import SourceFileLoader
from pathlib import Path
from types import ModuleType, TracebackType

from gonogo.user_code.profile.recorder import Recorder

RECORDING = "recording"
_OWN_FRAMES = 50  # more than lie below the script, and a probe's above it
_HIDDEN = str(Path(__file__).parent), "<frozen importlib._bootstrap"


def main(preloaded: set[str]) -> None:
    """The command line is FOLDER SCRIPT [ARG ...]. `preloaded` are the modules that Python had imported by itself."""
    folder, sys.argv = Path(sys.argv[1]), sys.argv[2:]
    script = str(Path(sys.argv[0]).absolute())
    sys.path[0] = str(home := Path(script).resolve().parent)
    for name in sys.modules.keys() - preloaded:  # the script's neighbours come before the modules that gonogo needed
        package = home / name.partition(".")[0]
        if package.name != "gonogo" and (package.with_suffix(".py").exists() or (package / "__init__.py").exists()):
            del sys.modules[name]
    loader = SourceFileLoader("__main__", script)
    sys.modules["__main__"] = module = ModuleType("__main__")
    vars(module).update(__file__=script, __cached__=None, __loader__=loader, __builtins__=builtins, __annotations__={})
    recorder, text, pid = Recorder(folder), loader.get_data(script), os.getpid()
    sys.setrecursionlimit(sys.getrecursionlimit() + _OWN_FRAMES)
    try:
        with recorder.recording():
            exec(recorder.instrumented(text, script), vars(module))
    except SystemExit:
        raise
    except BaseException as error:
        trace = _users_part(error.__traceback__)
        sys.excepthook(type(error), error.with_traceback(trace), trace)
        sys.exit(130 if isinstance(error, KeyboardInterrupt) else 1)
    finally:
        if os.getpid() == pid:
            (folder / RECORDING).write_bytes(pickle.dumps(recorder.result))


def _users_part(trace: TracebackType | None) -> TracebackType | None:
    """Without the profiler's frames, and those of an import, which Python hides only if its own loader failed."""
    kept: list[TracebackType] = []
    while trace:
        kept += [] if trace.tb_frame.f_code.co_filename.startswith(_HIDDEN) else [trace]
        trace = trace.tb_next
    for each in reversed(kept):
        each.tb_next, trace = trace, each
    return trace

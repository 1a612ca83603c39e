"""Runs a script as `python` would, in a process of its own, and stores its `Recording`."""

import builtins
import os
import pickle
import sys
from importlib.machinery import SourceFileLoader
from pathlib import Path
from types import ModuleType

from gonogo.user_code.profile.recorder import Recorder

RECORDING = "recording"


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
    try:
        with recorder.recording():
            exec(recorder.instrumented(text, script), vars(module))
    except SystemExit:
        raise
    except BaseException as error:
        trace = error.__traceback__
        while trace and trace.tb_frame.f_code.co_filename != script:
            trace = trace.tb_next
        sys.excepthook(type(error), error.with_traceback(trace), trace)
        sys.exit(130 if isinstance(error, KeyboardInterrupt) else 1)
    finally:
        if os.getpid() == pid:
            (folder / RECORDING).write_bytes(pickle.dumps(recorder.result))

"""Where runs are kept, and who may write to one."""

import fcntl
import os
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import datetime
from itertools import count
from pathlib import Path

PROJECT = Path(__file__).resolve().parents[3]
RECORDED = PROJECT / "results" / "h100"


def _results() -> Path:
    """JupyterLab works in notebooks/, and its runs belong beside those of the command line."""
    return (PROJECT if Path.cwd().is_relative_to(PROJECT) else Path.cwd()) / "results"


def new_folder() -> Path:
    """A name under results/ that is not in use, from the date and time."""
    stamp = datetime.now().strftime("%Y-%m-%d_%H%M%S")
    names = (_results() / (f"{stamp}_{n}" if n else stamp) for n in count())
    return next(name for name in names if not name.exists())


def newest_run() -> Path:
    """The latest run under results/, or the recorded one if there is no other."""
    records = [path for path in _results().glob("*/*.jsonl") if path.parent != RECORDED]
    return max(records, key=lambda path: path.stat().st_mtime).parent if records else RECORDED


def make_folder(folder: Path) -> None:
    try:
        folder.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise ValueError(f"Cannot make the folder {folder}: {error.strerror}") from None
    if not os.access(folder, os.W_OK):
        raise ValueError(f"Cannot write to the folder {folder}")


@contextmanager
def exclusive(folder: Path) -> Iterator[None]:
    """Holds a folder against other runs. The system lets go when the process ends, however it ends."""
    make_folder(folder)
    descriptor = os.open(folder, os.O_RDONLY)
    try:
        try:
            fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            raise ValueError(f"Another run is writing to {folder}") from None
        except OSError:
            pass  # some network file systems have no locks
        yield
    finally:
        os.close(descriptor)

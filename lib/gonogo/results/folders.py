"""Where runs are kept, and who may write to one."""

import fcntl
import os
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import datetime
from itertools import count
from os import PathLike
from pathlib import Path

_PACKAGE = Path(__file__).resolve().parents[1]
PROJECT = _PACKAGE / "bundled" if (_PACKAGE / "bundled").is_dir() else _PACKAGE.parents[1]
"""What holds notebooks/ and results/h100/: a folder inside an installed package, or else the clone."""
RECORDED = PROJECT / "results" / "h100"


def user_path(path: str | PathLike[str]) -> Path:
    """With ~ as the home folder. Unlike `Path.expanduser`, it leaves an unknown ~name as it is."""
    return Path(os.path.expanduser(path))  # noqa: PTH111


def results_folder() -> Path:
    """JupyterLab works in notebooks/, and its runs belong beside those of the command line."""
    here = Path.cwd()
    if (PROJECT / "pyproject.toml").exists() and here.is_relative_to(PROJECT):
        return PROJECT / "results"
    return (here.parent if here.name == "notebooks" else here) / "results"


def new_folder() -> Path:
    """Makes a folder under results/, named by the date and time. Runs that start together get one each."""
    stamp = datetime.now().strftime("%Y-%m-%d_%H%M%S")
    make_folder(results_folder())
    names = (results_folder() / (f"{stamp}_{n}" if n else stamp) for n in count())
    return next(filter(_claim, names))


def _claim(folder: Path) -> bool:
    try:
        folder.mkdir()
    except FileExistsError:
        return False
    return True


def newest_records(study: str = "*") -> list[Path]:
    """The records under results/, newest first, without those that came with gonogo."""
    paths = [path for path in results_folder().glob(f"*/{study}.jsonl") if path.parent != RECORDED]
    return sorted(paths, key=lambda path: path.stat().st_mtime, reverse=True)


def newest_run() -> Path:
    """The latest run under results/, or the recorded one if there is no other."""
    return next((path.parent for path in newest_records()), RECORDED)


def make_folder(folder: Path) -> None:
    try:
        folder.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise ValueError(f"Cannot make the folder {folder}: {error.strerror}") from None
    if not os.access(folder, os.W_OK):
        raise ValueError(f"Cannot write to the folder {folder}")


@contextmanager
def exclusive(folder: Path) -> Iterator[None]:
    """Locks a folder against other runs. The system unlocks it when the process ends, however it ends."""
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

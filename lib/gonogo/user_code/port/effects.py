"""Tells from Python's audit events when code writes files, starts processes or uses the network."""

import os
import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cache
from types import FrameType

from gonogo.user_code.port import sources

WRITES, READS, _PROCESSES = "it writes files", "it reads files", "it starts or signals processes"
_EFFECTS = {
    **{f"os.{name}": WRITES for name in ("chmod", "chown", "link", "mkdir", "remove", "rename", "rmdir", "symlink")},
    **dict.fromkeys(("os.truncate", "os.utime", "shutil.copyfile", "shutil.rmtree", "sqlite3.connect"), WRITES),
    **dict.fromkeys(
        ("os.exec", "os.fork", "os.forkpty", "os.kill", "os.killpg", "os.posix_spawn", "os.system", "subprocess.Popen"),
        _PROCESSES,
    ),
    **{
        f"socket.{name}": "it uses the network"
        for name in ("bind", "connect", "getaddrinfo", "gethostbyname", "sendmsg", "sendto")
    },
    "builtins.input": "it asks for input",
}
_WRITING = os.O_WRONLY | os.O_RDWR | os.O_CREAT | os.O_TRUNC
# What these write and start is their own housekeeping: caches of compiled code.
_HOUSEKEEPERS = "importlib", "_frozen_importlib", "cupy.cuda.", "cupy._environment", "cuda.", "numba.core.caching"
Listener = Callable[[str, tuple], None]
_listeners: list[Listener] = []


def _hook(event: str, arguments: tuple) -> None:
    for listener in _listeners:
        listener(event, arguments)


@cache
def _install() -> None:
    """Python has no way to remove it."""
    sys.addaudithook(_hook)


@contextmanager
def listening(listener: Listener) -> Iterator[None]:
    _install()
    _listeners.append(listener)
    try:
        yield
    finally:
        _listeners.remove(listener)


@contextmanager
def watching(report: Callable[[str], None]) -> Iterator[None]:
    """Calls `report` before each effect, and with READS too. Threads that are already running are not the code's."""
    others = {thread.ident for thread in threading.enumerate()} - {threading.get_ident()}

    def listener(event: str, arguments: tuple) -> None:
        if event == "open" and arguments[0] not in (1, 2, os.devnull):
            effect = WRITES if arguments[2] & _WRITING else READS
            if str(sys._getframe(2).f_globals.get("__name__")).startswith("multiprocessing.popen"):
                effect = _PROCESSES  # spawning raises no event of its own, but opens a pipe
        elif not (effect := _EFFECTS.get(event, "")):
            return
        if threading.get_ident() not in others and not _is_housekeeping(sys._getframe(1)):
            report(effect)

    with listening(listener):
        yield


def _is_housekeeping(frame: FrameType | None) -> bool:
    while frame and not sources.is_users(frame.f_code.co_filename):
        if str(frame.f_globals.get("__name__")).startswith(_HOUSEKEEPERS):
            return True
        frame = frame.f_back
    return False

"""A process for each core, for peers that hold the GIL and so gain nothing from threads."""

import multiprocessing
from collections.abc import Callable, Iterable
from contextlib import suppress
from functools import cache
from multiprocessing.connection import Connection
from typing import Any

from gonogo.harness import threads


def call_each(function: Callable[..., None], arguments: Iterable[tuple]) -> None:
    """Makes call k in worker k mod cores, and waits for them all. `function` must be importable."""
    waiting = []
    for k, call_arguments in enumerate(arguments):
        waiting.append(_worker(k % threads.cores()))
        waiting[-1].send((function, call_arguments))
    for error in [pipe.recv() for pipe in waiting]:
        if error:
            raise error


@cache
def _worker(number: int) -> Connection:
    context = multiprocessing.get_context("spawn")  # a fork would copy CUDA's and OpenMP's state
    ours, theirs = context.Pipe()
    context.Process(target=_serve, args=(theirs,), daemon=True).start()
    return ours


def _serve(pipe: Any) -> None:
    with suppress(EOFError, KeyboardInterrupt):
        while True:
            function, arguments = pipe.recv()
            try:
                function(*arguments)
            except Exception as error:
                pipe.send(error)
            else:
                pipe.send(None)

"""`decide(gpu="auto")`: a function's plain port, and a trial of it at one size."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cached_property
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from gonogo.gpu.device import cp, why_no_gpu
from gonogo.harness import limits
from gonogo.results.record import Entry
from gonogo.user_code.port import model, twins
from gonogo.user_code.port.finding import Finding, verdict_of
from gonogo.user_code.port.replay import Replay, Stored
from gonogo.user_code.port.snapshot import Call, Refused, Snapshot
from gonogo.user_code.port.trial import Request, Trial


@contextmanager
def _copied(call: Call) -> Iterator[Path]:
    with TemporaryDirectory(prefix="gonogo-") as parent:
        Snapshot(call, limits.available_memory() / 4).write(folder := Path(parent, "call"))
        yield folder


class PlainPort:
    """The function with CuPy in NumPy's place. The arrays that it finds in globals and closures are uploaded once."""

    def __init__(self, function: Callable[..., Any], threshold: float) -> None:
        self._function, self._threshold = function, threshold

    def __reduce__(self) -> tuple:
        return PlainPort, (self._function, self._threshold)

    @cached_property
    def _ported(self) -> Callable[..., Any]:
        with _copied(Call(self._function, (), {})) as folder:
            return Replay(Stored(folder), twins.CuPy()).call.function

    @cached_property
    def _generator(self) -> twins.Generator:
        return twins.Generator()

    def __call__(self, *arguments: Any) -> Any:
        try:
            return self._ported(*(self._generator if _is_generator(each) else each for each in arguments))
        except twins.Untried as untried:
            raise RuntimeError(str(untried)) from None

    def trial(self, arguments: tuple, seconds: float) -> Entry | None:
        """A prediction if there is no GPU. With one: None if the port is worth timing, and otherwise why it is not."""
        try:
            with _copied(Call(self._function, arguments, {})) as folder:
                port = None if why_no_gpu() else twins.CuPy()
                found = Trial(Request(folder, seconds, self._threshold), model.load(), port).finding(whole=False)
        except Refused as refused:
            found = Finding.untried(str(refused))
        if found is None:
            return None
        reason, advice = found.reason(self._threshold), found.explanation(self._threshold)[1]
        if found.basis == "unknown":
            return {"basis": found.basis, "verdict": "UNCLEAR", "reason": reason}
        return {
            "basis": found.basis,
            "verdict": verdict_of(*found.interval, self._threshold, found.is_certain),
            "speedup": found.speedup,
            **({} if found.cut_off else {"resident_speedup": found.resident}),
            "reason": f"{reason} {advice}".strip(),
        }


def _is_generator(value: object) -> bool:
    return type(value).__name__ == "Generator" and isinstance(value, cp.random.Generator)

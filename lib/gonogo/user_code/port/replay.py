"""Loads a snapshot with one library in NumPy's place. Each load is a new copy, which shares nothing with any other."""

import builtins
import functools
import io
import marshal
import opcode
import pickle
import sys
from collections.abc import Callable
from pathlib import Path
from types import CellType, FunctionType, ModuleType
from typing import Any

from gonogo.user_code.port import snapshot
from gonogo.user_code.port.snapshot import Call, Placed
from gonogo.user_code.port.sources import MORE, TICK, is_users_module
from gonogo.user_code.port.twins import Absent, Host, Port, Untried


class Stored:
    """A snapshot's folder. The arrays stay on disk until they are copied."""

    def __init__(self, folder: Path) -> None:
        spans, placed, self.pickle = marshal.loads((folder / snapshot.CALL).read_bytes())
        files = {name: snapshot.mapped(folder / name) for name in {span[0] for span in spans}}
        self.buffers = [files[name][start : start + size] for name, start, size in spans]
        self.placed = [Placed(*fields) for fields in placed]


class Replay:
    """One copy of the call. With `tick` it runs the code that has ticks. `more` can end a region's loop early."""

    def __init__(
        self,
        stored: Stored,
        library: Host,
        tick: Callable[[], bool] | None = None,
        more: Callable[[], bool] | None = None,
    ) -> None:
        self.library, self.modules = library, dict[int, ModuleType]()
        self.buffers: dict[int, Any] = {}  # the library's, by their number in the snapshot
        self._stored, self._ticks = stored, tick is not None
        self._builtins = vars(builtins) | {"__import__": self._import, TICK: tick, MORE: more or (lambda: True)}
        self.call: Call = _Unpickler(stored.pickle, self).load()

    def __call__(self) -> Any:
        return self.call.function(*self.call.arguments, **self.call.keywords)

    def release(self) -> None:
        """Frees the copy's arrays now. They lie in reference cycles, which Python may not collect for many copies."""
        for module in self.modules.values():
            vars(module).clear()
        self.buffers.clear()
        for name in ("call", "_on_host"):
            vars(self).pop(name, None)

    def _import(self, name: str, scope: Any = None, _: Any = None, names: Any = (), level: int = 0) -> Any:
        package, own = name.partition(".")[0], {module.__name__: module for module in self.modules.values()}
        if not level and (name if names else package) in own:
            return own[name if names else package]
        if not level and package in snapshot.UNGUARDED:
            raise Untried(f"it uses {package}, whose work on files or processes cannot be watched")
        module = builtins.__import__(name, scope, None, names, level)
        caller = sys._getframe(1)  # compiled code imports through its caller's builtins too, and needs the real module
        is_statement = caller.f_code.co_code[caller.f_lasti] == _IMPORT_NAME
        if is_statement and is_users_module(module):  # it is not in the copy, so it has NumPy itself
            raise Untried(f"it imports {module.__name__} as it runs, so that module was not copied")
        return self.library.twin(module.__name__) if package in snapshot.TWINNED and is_statement else module

    # What follows are the kinds that `snapshot.restore` names.

    def array(self, index: int) -> Any:
        placed = self._stored.placed[index]
        if placed.buffer not in self.buffers:
            self.buffers[placed.buffer] = self.library.buffer(self._stored.buffers[placed.buffer], placed.buffer)
        return self.library.view(self.buffers[placed.buffer], placed)

    def module(self, key: int, name: str) -> ModuleType:
        if key not in self.modules:
            self.modules[key] = ModuleType(name)
            vars(self.modules[key])["__builtins__"] = self._builtins
        return self.modules[key]

    def function(self, codes: tuple[bytes, bytes], home: ModuleType, closure: tuple | None) -> FunctionType:
        return FunctionType(marshal.loads(codes[self._ticks]), vars(home), closure=closure)

    def finalizer(self) -> Callable[[object], None]:
        """A copy's end is not the end of the user's object."""
        return lambda _: None

    def cell(self) -> CellType:
        return CellType()

    def cached(self, function: FunctionType, parameters: dict[str, Any]) -> Any:
        return functools.lru_cache(**parameters)(function)

    def twin(self, name: str) -> Any:
        return self.library.twin(name)

    def sparse(self, *parts: Any) -> Any:
        return self.library.sparse(*parts)

    def generator(self, content: bytes) -> Any:
        return self.library.generator(self.opaque(content))

    def opaque(self, content: bytes) -> Any:
        return _Unpickler(content, self._on_host if isinstance(self.library, Port) else self).load()

    def absent(self, reason: str) -> Absent:
        return Absent(reason)

    def output(self) -> Any:
        return sys.stdout

    @functools.cached_property
    def _on_host(self) -> "Replay":
        """Loads what stays on the host in a port."""
        twin = object.__new__(Replay)
        vars(twin).update(vars(self), library=Host(), modules={}, buffers={})
        twin._builtins = self._builtins | {"__import__": twin._import}
        return twin


_IMPORT_NAME = opcode.opmap["IMPORT_NAME"]


class _Unpickler(pickle.Unpickler):
    def __init__(self, content: bytes, replay: Replay) -> None:
        super().__init__(io.BytesIO(content))
        self._replay = replay

    def find_class(self, module: str, name: str) -> Any:
        found, replay = super().find_class(module, name), self._replay
        if found is snapshot.restore:
            return lambda kind, *parts: getattr(replay, kind)(*parts)
        if name.startswith("_make_skeleton_"):  # without its tracking id, cloudpickle makes a class anew
            return lambda *parts: found(*parts[:-2], None, parts[-1])
        return found

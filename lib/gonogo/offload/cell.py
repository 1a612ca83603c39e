"""`%%gonogo --run`: runs a notebook's cell with hooks, and leaves real arrays in the notebook's variables."""

import ast
import gc
import getopt
import shlex
import sys
import time
from collections import deque
from contextlib import suppress
from types import CellType, FunctionType, MemberDescriptorType
from typing import Any

from gonogo.offload import allocation, command, dispatch, loading, rewriting, sites, summary  # noqa: F401
from gonogo.offload.operations import sparse
from gonogo.offload.proxy import PROXIES, pin
from gonogo.offload.session import session

_LAST_VALUE = "__gonogo_value__"
_MOST_NESTED_TUPLES, _HEAP_TYPE = 8, 1 << 9


def run_cell(shell: Any, line: str, cell: str, **settings: Any) -> Any:
    """Returns the value of the cell's last expression."""
    from IPython.core.error import UsageError

    __tracebackhide__ = True
    try:
        options, rest = getopt.getopt(shlex.split(line), "", ["run", "check", "set=", "require="])
        if rest or any(value != "gpu" for option, value in options if option == "--require"):
            raise ValueError("%%gonogo --run takes --check, --set random=gpu and --require gpu")
        given = [value for option, value in options if option == "--set"]
        settings |= command.settings_of(given, ("--check", "") in options)
        no_gpu = "open_device" not in settings and command.lacks_gpu(("--require", "gpu") in options)
    except (getopt.GetoptError, ValueError, RuntimeError) as error:
        raise UsageError(str(error)) from None

    blank_lines = len(cell) - len(cell.lstrip("\n"))
    source = "\n" * (1 + blank_lines) + shell.transform_cell(cell)  # with the line numbers that JupyterLab shows
    file = shell.compile.cache(source, shell.execution_count - 1)
    tree = ast.parse(source, file)
    is_quiet = shell.displayhook.semicolon_at_end_of_expression(source)
    if tree.body and isinstance(last := tree.body[-1], ast.Expr) and not is_quiet:
        tree.body[-1] = ast.copy_location(ast.Assign([ast.Name(_LAST_VALUE, ast.Store())], last.value), last)
    try:
        code = compile(ast.fix_missing_locations(tree), file, "exec", dont_inherit=True)
    except SyntaxError as error:  # which `await` at the top level is too
        raise UsageError(f"%%gonogo cannot run this cell: {error.msg}, in line {error.lineno}") from None
    if no_gpu:
        print(f"gonogo: running on the CPU, because {no_gpu}.", file=sys.stderr)
        exec(code, shell.user_global_ns, shell.user_ns)
        return shell.user_ns.pop(_LAST_VALUE, None)

    def place(at: sites.Line) -> str:
        label = "this cell" if at.file == file else (shell.compile.format_code_name(at.file) or ["", at.file])[1]
        return f"{label.rpartition('/')[2]}, line {at.number}"

    sites.lines.clear()
    loading.add_hooks_to_loaded()
    (finder := loading.Finder()).install()
    session.start(**settings)
    start = time.perf_counter()
    try:
        exec(rewriting.with_hooks(tree, code), shell.user_global_ns, shell.user_ns)
    except BaseException as error:
        error.__traceback__ = sites.users_part(error.__traceback__)
        raise
    finally:
        sys.meta_path.remove(finder)
        loading.remove_hooks_from_all()
        _replace_proxies()
        session.stop()
        print(summary.text(time.perf_counter() - start, place), file=sys.stderr)
    return shell.user_ns.pop(_LAST_VALUE, None)


def _replace_proxies() -> None:
    """By their real arrays, wherever they are held. One that cannot be reached goes on working, on the CPU."""
    sparse.forget_copies()
    proxies = [each for each in gc.get_referrers(*allocation.live()) if type(each) in PROXIES]
    new: dict[int, Any] = {id(proxy): pin(proxy) for proxy in proxies}
    old: list = proxies
    for _ in range(_MOST_NESTED_TUPLES):  # a tuple cannot change, so its holders get a new one
        holders = (
            [each for each in gc.get_referrers(*old) if each is not old and type(each) not in PROXIES] if old else []
        )
        tuples = [each for each in holders if type(each) is tuple or hasattr(each, "_make")]
        for holder in holders:
            _replace_in(holder, new)
        for each in tuples:
            parts = [new.get(id(part), part) for part in each]
            new[id(each)] = tuple(parts) if type(each) is tuple else each._make(parts)
        proxies, old = [*proxies, *tuples], tuples  # kept, so that no id is used again


def _replace_in(holder: Any, new: dict[int, Any]) -> None:
    if isinstance(holder, dict | list | deque):
        for place, part in list(holder.items() if isinstance(holder, dict) else enumerate(holder)):
            if id(part) in new:
                holder[place] = new[id(part)]
    elif type(holder) is CellType:
        holder.cell_contents = new[id(holder.cell_contents)]
    elif type(holder) is FunctionType and id(holder.__defaults__) in new:
        holder.__defaults__ = new[id(holder.__defaults__)]
    elif type(holder).__flags__ & _HEAP_TYPE:
        _replace_in(getattr(holder, "__dict__", None), new)
        for slot in (each for kind in type(holder).__mro__ for each in vars(kind).values()):
            with suppress(AttributeError):
                if type(slot) is MemberDescriptorType and id(part := slot.__get__(holder)) in new:
                    slot.__set__(holder, new[id(part)])

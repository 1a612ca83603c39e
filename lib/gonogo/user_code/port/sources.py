"""Which code is the user's, and a variant of it that counts its own progress.

This module runs inside the user's program, so it imports the standard library alone.
"""

import ast
import linecache
import sys
import sysconfig
import warnings
from collections.abc import Iterator
from functools import cache
from pathlib import Path
from types import CodeType, ModuleType

TICK = "__gonogo_tick__"
MORE = "__gonogo_more__"  # a region's loop asks this before each of its iterations
_LIBRARIES = Path(__file__).parents[2], *(Path(sysconfig.get_path(name)) for name in ("stdlib", "purelib", "platlib"))
Key = tuple[str, int]


@cache
def _holds_packages(folder: str) -> bool:
    """A folder on the path is a library's if pip has installed into it. The first is the script's own."""
    return folder in sys.path[1:] and any(Path(folder).glob("*.dist-info"))


@cache
def is_users(filename: str) -> bool:
    if filename.startswith("<"):
        return filename.startswith("<ipython")
    return not any(folder in _LIBRARIES or _holds_packages(str(folder)) for folder in Path(filename).parents)


def is_users_module(module: object) -> bool:
    if not isinstance(module, ModuleType):
        return False
    file = vars(module).get("__file__") or ""
    return vars(module).get("__name__") == "__main__" or (file.endswith(".py") and is_users(file))


def nested(code: CodeType) -> Iterator[CodeType]:
    """The code, and that of all the functions, classes and comprehensions in it."""
    yield code
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from nested(constant)


def key_of(code: CodeType) -> Key:
    return code.co_qualname, code.co_firstlineno


def functions_in(code: CodeType) -> dict[Key, CodeType]:
    """Those that have a name, which with their line tells them apart."""
    return {key_of(inner): inner for inner in nested(code) if not inner.co_name.startswith("<")}


def compiled(tree: ast.Module, filename: str) -> CodeType:
    """With no warnings: Python gave those for the text as it was written."""
    with warnings.catch_warnings(action="ignore"):
        return compile(ast.fix_missing_locations(tree), filename, "exec", dont_inherit=True)


def parsed(text: str | bytes, filename: str) -> ast.Module:
    with warnings.catch_warnings(action="ignore"):
        return ast.parse(text, filename)


def call_of(name: str) -> ast.expr:
    return ast.Call(ast.Name(name, ast.Load()), [], [])


def with_ticks(tree: ast.Module) -> ast.Module:
    """Calls TICK, which returns true, as each function and each pass of a loop begins.

    Two runs that have ticked equally often have done the same work, so a port that is cut off still has a speed-up.
    """
    for node in ast.walk(tree):
        if isinstance(node, ast.For | ast.While | ast.FunctionDef):
            node.body.insert(0, ast.copy_location(ast.Expr(call_of(TICK)), node))
        elif isinstance(node, ast.comprehension):
            node.ifs.insert(0, call_of(TICK))
    return tree


def is_same_function(first: CodeType, second: CodeType) -> bool:
    """The bytecode may differ: IPython compiles each statement of a cell by itself."""

    def outline(code: CodeType) -> list[tuple]:
        return [
            (each.co_names, each.co_varnames, each.co_freevars, [c for c in each.co_consts if type(c) is not CodeType])
            for each in nested(code)
        ]

    return repr(outline(first)) == repr(outline(second))


def text_of(filename: str) -> str:
    return "".join(linecache.getlines(filename))


@cache
def _variants(text: str, filename: str) -> tuple[dict[Key, CodeType], dict[Key, CodeType]]:
    try:
        trees = parsed(text, filename), with_ticks(parsed(text, filename))
        plain, ticking = (functions_in(compiled(tree, filename)) for tree in trees)
    except SyntaxError:
        return {}, {}
    return plain, ticking


def ticking(code: CodeType) -> CodeType:
    """The code with ticks. It comes back as it is if its source is gone, or has changed since."""
    plain, variants = _variants(text_of(code.co_filename), code.co_filename)
    key = key_of(code)
    return variants[key] if key in plain and is_same_function(plain[key], code) else code

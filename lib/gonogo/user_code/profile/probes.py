"""Finds the regions of a file, and compiles it with a `with` statement around each.

This module runs inside the user's program, so it imports the standard library alone.
"""

import ast
import copy
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field
from itertools import groupby
from types import CodeType
from typing import Any

from gonogo.user_code.port import sources
from gonogo.user_code.port.sources import MORE, call_of

PROBES = "__gonogo__"  # among the builtins while a program runs: the list of all regions' probes
FUNCTION, LOOP, STATEMENTS, IMPORT = "function", "loop", "statements", "import"
_ASSIGNMENTS = ast.Assign, ast.AugAssign, ast.AnnAssign
_SCOPES = ast.FunctionDef, ast.AsyncFunctionDef, ast.Lambda, ast.ClassDef
_SEE_LOCALS = {"locals", "vars", "exec"}  # copying a loop's variables would change the dict that these share


@dataclass(eq=False)
class Region:
    kind: str
    name: str
    file: str
    line: int
    last_line: int
    within: "Region | None" = None  # the function that a loop is in
    statements: list[ast.stmt] = field(default_factory=list)  # of a loop or a block
    scope: ast.AST | None = None  # the module or function that holds those

    def as_function(self, local_names: Iterable[str], given: Iterable[str]) -> tuple[CodeType, CodeType]:
        """The statements as a function that takes `given` and returns its locals: plain, and with ticks."""
        body: list[Any] = [_Unscoped().visit(statement) for statement in copy.deepcopy(self.statements)]
        if self.kind == LOOP:
            stop = ast.If(ast.UnaryOp(ast.Not(), call_of(MORE)), [ast.Break()], [])
            body[0].body.insert(0, ast.copy_location(stop, body[0]))
        tree = ast.parse(f"def {self.kind}({', '.join(given)}): return locals()")
        function = tree.body[0]
        assert isinstance(function, ast.FunctionDef)
        function.body[:0] = body
        code = _only_function(sources.compiled(tree, self.file))
        if bound := sorted({*code.co_varnames, *code.co_cellvars} - {*local_names}):
            function.body.insert(0, ast.Global([name for name in bound if name.isidentifier()]))
        plain = _only_function(sources.compiled(tree, self.file))
        return plain, _only_function(sources.compiled(sources.with_ticks(tree), self.file))

    def names(self, context: type[ast.expr_context] = ast.expr_context) -> set[str]:
        return _names(self.statements, context)

    def unused_names(self) -> frozenset[str]:
        """Those that it binds, and that no code outside it mentions again."""
        assert self.scope
        outside = (node for node in ast.walk(self.scope) if isinstance(node, ast.Name))
        read = {n.id for n in outside if isinstance(n.ctx, ast.Load) and not self.line <= n.lineno <= self.last_line}
        return frozenset(self.names(ast.Store) - read)


def _names(statements: Iterable[ast.AST], context: type[ast.expr_context]) -> set[str]:
    nodes = (node for statement in statements for node in ast.walk(statement))
    return {node.id for node in nodes if isinstance(node, ast.Name) and isinstance(node.ctx, context)}


def _only_function(module: CodeType) -> CodeType:
    return next(constant for constant in module.co_consts if isinstance(constant, CodeType))


class _Unscoped(ast.NodeTransformer):
    """Drops what would clash with the declarations of the function that the statements move to."""

    def visit(self, node: ast.AST) -> ast.AST:
        if isinstance(node, ast.AnnAssign) and node.value:
            return ast.copy_location(ast.Assign([node.target], node.value), node)
        if isinstance(node, ast.Global | ast.Nonlocal | ast.AnnAssign):
            return ast.copy_location(ast.Pass(), node)
        return node if isinstance(node, _SCOPES) else self.generic_visit(node)


def _own_nodes(node: ast.AST) -> Iterator[ast.AST]:
    for child in ast.iter_child_nodes(node):
        yield child
        if not isinstance(child, _SCOPES):
            yield from _own_nodes(child)


def _has(node: ast.AST, *kinds: type) -> bool:
    return any(isinstance(each, kinds) for each in _own_nodes(node))


class Instrumenter:
    """`register` takes a new region, and returns its probe's index in PROBES."""

    def __init__(self, filename: str, register: Callable[[Region], int]) -> None:
        self._file, self._register = filename, register

    def probed(self, tree: ast.Module) -> ast.Module:
        """A new tree. The regions refer to the given one, which stays as it is."""
        return ast.Module(self._block(tree.body, "", tree, None, True), [])

    def _block(
        self, block: list[ast.stmt], prefix: str, scope: ast.AST, function: Region | None, outermost: bool
    ) -> list[ast.stmt]:
        """`outermost` is false in a loop or a class, whose loops and statements are no regions of their own."""
        new: list[ast.stmt] = []
        for assigns, group in groupby(block, lambda statement: isinstance(statement, _ASSIGNMENTS)):
            for statements in [list(group)] if assigns else [[each] for each in group]:
                first, done = (
                    statements[0],
                    [self._inner(each, prefix, scope, function, outermost) for each in statements],
                )
                works = any(_has(each, ast.Call, ast.BinOp) or type(each) is ast.AugAssign for each in statements)
                if isinstance(first, ast.Import | ast.ImportFrom):
                    kind = "" if getattr(first, "module", "") == "__future__" else IMPORT
                elif isinstance(first, ast.For | ast.While):
                    kind = LOOP if outermost and not _has(first, ast.Return) else ""
                else:
                    kind = (
                        STATEMENTS
                        if outermost and not function and works and (assigns or type(first) is ast.Expr)
                        else ""
                    )
                lines = first.lineno, statements[-1].end_lineno or first.lineno
                region = Region(kind, kind, self._file, *lines, function, statements, scope)
                new += [self._with_probe(region, done)] if kind else done
        return new

    def _inner(self, node: ast.stmt, prefix: str, scope: ast.AST, function: Region | None, outermost: bool) -> ast.stmt:
        new = copy.copy(node)
        if isinstance(node, ast.AsyncFunctionDef):
            return new
        if isinstance(node, ast.FunctionDef):
            if not _has(node, ast.Yield, ast.YieldFrom):  # a generator's time is its consumer's
                region = Region(FUNCTION, prefix + node.name, self._file, node.lineno, node.end_lineno or node.lineno)
                start = int(ast.get_docstring(node, clean=False) is not None)
                has_loops = not _names(node.body, ast.Load) & _SEE_LOCALS
                body = self._block(node.body[start:], f"{region.name}.<locals>.", node, region, has_loops)
                new.body = node.body[:start] + ([self._with_probe(region, body)] if body else [])  # type: ignore[attr-defined]
            return new
        if isinstance(node, ast.ClassDef):
            prefix += f"{node.name}."
        outermost &= not isinstance(node, ast.For | ast.While | ast.ClassDef)
        for name in ("body", "orelse", "finalbody"):
            if block := getattr(node, name, None):
                setattr(new, name, self._block(block, prefix, scope, function, outermost))
        return new

    def _with_probe(self, region: Region, body: list[ast.stmt]) -> ast.stmt:
        index = ast.Constant(self._register(region))
        probe = ast.Subscript(ast.Name(PROBES, ast.Load()), index, ast.Load())
        return ast.copy_location(ast.With([ast.withitem(probe)], body), body[0])

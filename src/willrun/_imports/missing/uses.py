"""Finds the statements that take a missing attribute from another package's module while they are imported.

Most expressions are never evaluated by the walk. So a module's text is searched for attributes as soon as it imports
such a module, and it is parsed only if one of them is missing.
"""

import ast
import re
from collections.abc import Iterator
from functools import lru_cache
from itertools import accumulate

from willrun._imports.frames import Frame
from willrun._imports.missing.exports import Exports
from willrun._imports.missing.namespace import parse_module
from willrun._imports.modules import Modules
from willrun._imports.scanner import without_strings
from willrun._imports.steps import Errors, MissingName, Module
from willrun._imports.values import StdlibName
from willrun._knowledge.packages.modules import removals
from willrun._target.base import ImportPath

_FIRST_WITH_LAZY_ANNOTATIONS = (3, 14)
_parse = lru_cache(maxsize=4)(parse_module)
_code = lru_cache(maxsize=4)(without_strings)


class AttributeUses:
    """Notes in a frame which of its statements will raise AttributeError, and raises it when their turn comes."""

    def __init__(self, path: ImportPath, modules: Modules, exports: Exports) -> None:
        self._modules = modules
        self._exports = exports
        self._is_lazy = (path.interpreter.version or _FIRST_WITH_LAZY_ANNOTATIONS) >= _FIRST_WITH_LAZY_ANNOTATIONS

    def watch(self, alias: str, owner: object, frame: Frame) -> None:
        """Take note that module-level code has bound a name to something that it imported."""
        if isinstance(owner, Module):
            if owner.root is frame.module.root:
                return
        elif not isinstance(owner, StdlibName) or owner.name not in removals():
            return
        text = self._modules.text(frame.module.spec.path)
        pattern = _attributes_of(alias)
        suspects = {chain for chain in set(pattern.findall(text)) if self._may_miss(owner, chain.split("."))}
        if suspects:  # Most are in docstrings.
            suspects.intersection_update(pattern.findall(_code(text)))
        if not any(self._missing(owner, chain.split("."), called=True) for chain in sorted(suspects)):
            return
        if not (tree := _parse(text)):
            return
        starts = [0, *accumulate(len(line) + 1 for line in text.split("\n"))]
        annotations = not self._is_lazy and not re.search(r"__future__ import[^\n]*annotations", text)
        for statement in _statements(tree.body):
            for root, chain, called in _chains(list(_evaluated(statement, annotations))):
                if root == alias and (missing := self._missing(owner, chain, called=called)):
                    offset = starts[statement.lineno - 1] + statement.col_offset
                    frame.run.failing_uses.setdefault(offset, []).append((alias, owner, missing))

    def _may_miss(self, owner: object, chain: list[str]) -> bool:
        owner, chain = _innermost(owner, chain)
        return bool(chain[0]) and self._exports.may_miss(owner, chain[0])

    def _missing(self, owner: object, chain: list[str], *, called: bool) -> MissingName | None:
        owner, chain = _innermost(owner, chain)
        return self._exports.missing(owner, chain[0], called=called and not chain[1:]) if chain[0] else None

    @staticmethod
    def raise_if_due(frame: Frame) -> None:
        """Fail if the current statement is one of those noted, and its name still means that module."""
        is_own = frame.module is frame.run.module
        for alias, owner, missing in frame.run.failing_uses.get(frame.offset, ()) if is_own else ():
            if frame.names.get(alias, frame.module.names.get(alias)) == owner:
                frame.fail(Errors.ATTRIBUTE, missing)
                return


def _innermost(owner: object, chain: list[str]) -> tuple[object, list[str]]:
    """The last module in a chain of attributes, and the rest of the chain."""
    while chain[1:] and isinstance(owner, Module) and isinstance(owner.names.get(chain[0]), Module):
        owner, chain = owner.names[chain[0]], chain[1:]
    return owner, chain


@lru_cache(maxsize=1024)
def _attributes_of(alias: str) -> re.Pattern[str]:
    """Matches `alias.a.b`, and captures `a.b`. It starts with the name, which a search can skip to."""
    return re.compile(rf"{re.escape(alias)}\.(?<![\w.]{re.escape(alias)}\.)([\w.]+)")


def _statements(body: list[ast.stmt]) -> Iterator[ast.stmt]:
    """All statements outside classes. Those in a function count only if the module calls it."""
    for statement in body:
        yield statement
        if not isinstance(statement, ast.AsyncFunctionDef | ast.ClassDef):
            for part in (statement, *getattr(statement, "handlers", ())):
                for block in ("body", "orelse", "finalbody"):
                    yield from _statements(getattr(part, block, []))


def _evaluated(statement: ast.stmt, annotations: bool) -> Iterator[ast.expr | None]:
    """The expressions that are evaluated whenever a statement is reached."""
    match statement:
        case ast.Assign() | ast.AugAssign() | ast.Expr() | ast.Return():
            yield statement.value
        case ast.AnnAssign():
            yield from (statement.value, statement.annotation if annotations else None)
        case ast.If() | ast.While():
            yield statement.test
        case ast.For():
            yield statement.iter
        case ast.FunctionDef(args=arguments) | ast.AsyncFunctionDef(args=arguments):
            yield from (*statement.decorator_list, *arguments.defaults, *arguments.kw_defaults)
            if annotations:
                yield from (statement.returns, *(each.annotation for each in (*arguments.args, *arguments.kwonlyargs)))
        case ast.ClassDef():
            yield from (*statement.decorator_list, *statement.bases, *(each.value for each in statement.keywords))
            # A member may hide the module's name from the members after it.
            hidden = {getattr(each, "name", None) for each in statement.body}
            hidden |= {
                getattr(target, "id", None) for each in statement.body for target in getattr(each, "targets", ())
            }
            for expression in (each for member in statement.body for each in _evaluated(member, annotations) if each):
                if not any(isinstance(node, ast.Name) and node.id in hidden for node in ast.walk(expression)):
                    yield expression


def _chains(pending: list[ast.AST | None]) -> Iterator[tuple[str, list[str], bool]]:
    """Each `a.b.c` that these expressions surely evaluate: the first name, the others, and whether it is called."""
    called = set()
    for node in pending:
        match node:
            case None | ast.Lambda():
                pass
            case ast.IfExp(test=first) | ast.BoolOp(values=[first, *_]):
                pending.append(first)
            case ast.ListComp() | ast.SetComp() | ast.DictComp() | ast.GeneratorExp():
                pending.append(node.generators[0].iter)
            case ast.Attribute():
                names, inner = [node.attr], node.value
                while isinstance(inner, ast.Attribute):
                    names, inner = [inner.attr, *names], inner.value
                if isinstance(inner, ast.Name):
                    yield inner.id, names, node in called
                else:
                    pending.append(inner)
            case _:
                if isinstance(node, ast.Call):
                    called.add(node.func)
                pending += ast.iter_child_nodes(node)

"""Evaluation of single expressions, as far as the source settles them."""

import ast
import builtins
from abc import ABC, abstractmethod
from dataclasses import replace
from functools import lru_cache
from typing import Any

from willrun._imports.operators import combine, compare
from willrun._imports.stdlib import Stdlib, attempt
from willrun._imports.steps import OTHER_ERROR, Group, Module
from willrun._imports.values import (
    MAX_ITEMS,
    UNKNOWN,
    Deferred,
    Definition,
    Frame,
    Member,
    Method,
    Names,
    PathText,
    Record,
    Symbol,
    Unknown,
    is_plain,
    same,
    truth,
    unknown_from,
)

MAX_EXPRESSION = 20_000
"""Characters. Longer ones are tables of data."""

_UNBOUND = object()
_PROBES = ("exists", "isfile", "is_file")
_ENVIRON = Symbol("os.environ")


@lru_cache(maxsize=4096)
def parse(text: str) -> ast.stmt | None:
    """Parse one small statement, or return None for syntax that this Python does not have."""
    if len(text) > MAX_EXPRESSION:
        return None
    try:
        return ast.parse(text).body[0]
    except (SyntaxError, ValueError, IndexError, RecursionError, MemoryError):
        return None


def parse_expression(text: str) -> ast.expr | None:
    statement = parse(f"({text}\n)") or parse(text)
    return statement.value if isinstance(statement, (ast.Expr, ast.Assign)) else None


def _probes(test: ast.expr) -> bool:
    return any(isinstance(node, ast.Attribute) and node.attr in _PROBES for node in ast.walk(test))


class Evaluator(ABC):
    stdlib: Stdlib
    fuel: int
    """The work left for the current module-level statement."""

    @abstractmethod
    def call(self, node: ast.Call, frame: Frame) -> object: ...

    @abstractmethod
    def member(self, owner: Record | Definition, name: str, frame: Frame) -> object: ...

    @abstractmethod
    def fail(self, error: int, frame: Frame) -> None: ...

    def evaluate(self, text: str, frame: Frame) -> object:
        node = parse_expression(text)
        return self.value(node, frame) if node else UNKNOWN

    def force(self, value: object, depth: int = 0) -> object:
        if isinstance(value, Member):
            found = value.module.names.get(value.name, UNKNOWN)
            value = UNKNOWN if isinstance(found, Member) else found
        if not isinstance(value, Deferred):
            return value
        if not value.done:
            value.done, value.value = True, UNKNOWN
            value.value = self.evaluate(value.text, Frame(value.module, value.names, [], depth))
        return value.value

    def lookup(self, name: str, frame: Frame) -> object:
        value = frame.names.get(name, _UNBOUND)
        if value is _UNBOUND:
            value = frame.module.names.get(name, _UNBOUND)
        if value is _UNBOUND:
            return Symbol(name) if hasattr(builtins, name) else UNKNOWN
        return self.force(value, frame.depth)

    def attribute(self, owner: object, name: str, frame: Frame) -> object:
        if isinstance(owner, Symbol):
            return self.stdlib.symbol(f"{owner.name}.{name}")
        if isinstance(owner, Module):
            return self.force(owner.names.get(name, UNKNOWN), frame.depth)
        if isinstance(owner, (Record, Definition)):
            return self.member(owner, name, frame)
        if isinstance(owner, PathText) and (part := self.stdlib.path_attribute(owner, name)) is not None:
            return part
        if owner is self.stdlib.constants["sys.version_info"]:
            return self.stdlib.symbol(f"sys.version_info.{name}")
        return Method(owner, name) if isinstance(owner, (str, dict, tuple)) else unknown_from(owner)

    def bind(self, target: ast.expr, value: object, names: Names) -> None:
        if isinstance(target, ast.Name):
            names[target.id] = value
        elif isinstance(target, (ast.Tuple, ast.List)):
            fits = isinstance(value, tuple) and len(value) == len(target.elts)
            for index, part in enumerate(target.elts):
                self.bind(part, value[index] if fits and isinstance(value, tuple) else unknown_from(value), names)

    def perhaps(self, node: ast.expr, frame: Frame) -> object:
        """Evaluate something that may not be reached."""
        group = Group(conditional=True)
        value = self.value(node, replace(frame, steps=group.steps))
        if group.steps:
            frame.steps.append(group)
        return value

    def sequence(self, nodes: list[ast.expr], frame: Frame) -> list[object]:
        values: list[object] = []
        for node in nodes:
            if isinstance(node, ast.Starred):
                inner = self.value(node.value, frame)
                values.extend(inner if isinstance(inner, tuple) else [unknown_from(inner)])
            else:
                values.append(self.value(node, frame))
        return values

    def value(self, node: ast.expr, frame: Frame) -> object:
        self.fuel -= 1
        if self.fuel < 0:
            return UNKNOWN
        match node:
            case ast.Name():
                return self.lookup(node.id, frame)
            case ast.Constant():
                return node.value if is_plain(node.value) else UNKNOWN
            case ast.Attribute():
                return self.attribute(self.value(node.value, frame), node.attr, frame)
            case ast.Call():
                return self.call(node, frame)
            case ast.Tuple() | ast.List() | ast.Set() if len(node.elts) <= MAX_ITEMS:
                return attempt(tuple, self.sequence(node.elts, frame))
            case ast.Dict() if len(node.keys) <= MAX_ITEMS:
                keys = [self.value(key, frame) if key else UNKNOWN for key in node.keys]
                values = self.sequence(node.values, frame)
                return (
                    attempt(dict, zip(keys, values, strict=False)) if is_plain(tuple(keys)) else unknown_from(*values)
                )
            case ast.JoinedStr():
                parts = self.sequence(node.values, frame)
                return attempt("".join, map(str, parts)) if is_plain(tuple(parts)) else unknown_from(*parts)
            case ast.FormattedValue():
                inner = self.value(node.value, frame)
                return unknown_from(inner) if node.format_spec or node.conversion == ord("r") else inner
            case ast.BinOp():
                return combine(node.op, self.value(node.left, frame), self.value(node.right, frame))
            case ast.UnaryOp(op=ast.Not()):
                holds = truth(self.value(node.operand, frame))
                return UNKNOWN if holds is None else not holds
            case ast.UnaryOp(op=ast.USub()):
                return combine(ast.Sub(), 0, self.value(node.operand, frame))
            case ast.BoolOp():
                return self._boolean(node, frame)
            case ast.Compare():
                sides = self.sequence([node.left, *node.comparators], frame)
                sides = [self.stdlib.environment(sides) if side == _ENVIRON else side for side in sides]
                results = [compare(kind, *sides[index : index + 2]) for index, kind in enumerate(node.ops)]
                return False if False in results else True if all(each is True for each in results) else UNKNOWN
            case ast.IfExp():
                holds = truth(self.value(node.test, frame))
                if holds is not None:
                    return self.value(node.body if holds else node.orelse, frame)
                first, second = self.perhaps(node.body, frame), self.perhaps(node.orelse, frame)
                return first if same(first, second) else unknown_from(first, second)
            case ast.Subscript():
                return self._item(node, frame)
            case ast.NamedExpr():
                frame.names[node.target.id] = result = self.value(node.value, frame)
                return result
            case ast.DictComp():
                pair = ast.Tuple([node.key, node.value])
                pairs = self._comprehension(pair, node.generators, replace(frame, names=dict(frame.names)))
                return attempt(dict, pairs) if is_plain(pairs) else unknown_from(pairs)
            case ast.ListComp() | ast.GeneratorExp() | ast.SetComp():
                return self._comprehension(node.elt, node.generators, replace(frame, names=dict(frame.names)))
        return UNKNOWN

    def _boolean(self, node: ast.BoolOp, frame: Frame) -> object:
        decisive = isinstance(node.op, ast.Or)
        unsettled: list[object] = []
        result: object = UNKNOWN
        for operand in node.values:
            result = self.perhaps(operand, frame) if unsettled else self.value(operand, frame)
            holds = truth(result)
            if holds is decisive:
                return (
                    result
                    if not unsettled or isinstance(result, bool) or not holds
                    else unknown_from(*unsettled, result)
                )
            if holds is None:
                unsettled.append(result)
        return unknown_from(*unsettled, result) if unsettled else result

    def _item(self, node: ast.Subscript, frame: Frame) -> object:
        owner: Any = self.value(node.value, frame)
        if isinstance(node.slice, ast.Slice):
            bounds = [
                part and self.value(part, frame) for part in (node.slice.lower, node.slice.upper, node.slice.step)
            ]
            key: object = slice(*bounds)
        else:
            key = self.value(node.slice, frame)
        if owner == _ENVIRON:
            owner = self.stdlib.environment([key])
        if frame.trying and isinstance(owner, dict) and isinstance(key, str) and key not in owner:
            self.fail(OTHER_ERROR, frame)
        if isinstance(owner, (tuple, str, dict)) and not isinstance(key, Unknown):
            return attempt(owner.__getitem__, key)
        return unknown_from(owner)

    def _comprehension(self, element: ast.expr, loops: list[ast.comprehension], frame: Frame) -> object:
        if not loops:
            return (self.value(element, frame),)
        items = self.value(loops[0].iter, frame)
        known = isinstance(items, (tuple, dict))
        found: list[object] = []
        for item in items if isinstance(items, (tuple, dict)) else [unknown_from(items)]:
            self.bind(loops[0].target, item, frame.names)
            tests = [truth(self.value(test, frame)) for test in loops[0].ifs]
            if False in tests or self.fuel < 0:
                continue
            if None in tests and found and known and any(map(_probes, loops[0].ifs)):
                # Of the places where a file is sought, those that cannot be seen yield to one where it is.
                continue
            known &= None not in tests
            inner = self._comprehension(element, loops[1:], frame) if known else self.perhaps(element, frame)
            known &= isinstance(inner, tuple)
            found.extend(inner if isinstance(inner, tuple) else [inner])
        return attempt(tuple, found) if known and self.fuel >= 0 else unknown_from(*found)

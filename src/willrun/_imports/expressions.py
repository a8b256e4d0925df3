"""Evaluation of single expressions, as far as the source settles them."""

import ast
import builtins
import operator
import posixpath
import re
from collections.abc import Callable
from dataclasses import replace
from functools import lru_cache
from typing import Any

from willrun._imports.dependencies import Dependencies
from willrun._imports.frames import Frame
from willrun._imports.stdlib import RTLD_NOW, Stdlib, attempt
from willrun._imports.steps import Errors, Group, Module
from willrun._imports.values import (
    MAX_ITEMS,
    UNKNOWN,
    Deferred,
    Definition,
    Method,
    Names,
    PathText,
    PendingName,
    Record,
    StdlibName,
    Thunk,
    Unknown,
    is_plain,
    same,
    truth,
    unknown_from,
)

MAX_EXPRESSION = 20_000
"""Characters. Longer ones are tables of data."""
MAX_SHORT_EXPRESSION = 200
"""Characters of a module-level expression that is evaluated although nothing may depend on it."""

_UNBOUND = object()
_FILE_TESTS = ("exists", "isfile", "is_file")
_ENVIRON = StdlibName("os.environ")
_ORDER: dict[type, Callable[[Any, Any], object]] = {
    ast.Eq: operator.eq,
    ast.NotEq: operator.ne,
    ast.Lt: operator.lt,
    ast.LtE: operator.le,
    ast.Gt: operator.gt,
    ast.GtE: operator.ge,
}
_ARITHMETIC: dict[type, Callable[[Any, Any], object]] = {
    ast.Add: operator.add,
    ast.Sub: operator.sub,
    ast.BitOr: operator.or_,
    ast.BitAnd: operator.and_,
}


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
    """Parse an expression, or the value of a chained assignment."""
    statement = parse(f"({text}\n)") or parse(text)
    return statement.value if isinstance(statement, (ast.Expr, ast.Assign)) else None


def mentions(node: ast.expr, word: str) -> bool:
    """Say whether a word is part of a name, an attribute or a string in an expression."""
    texts = (getattr(part, field, None) for part in ast.walk(node) for field in ("id", "attr", "value"))
    return any(isinstance(text, str) and word in text for text in texts)


def bind(target: ast.expr, value: object, names: Names) -> None:
    """Assign to a name, or unpack into several."""
    if isinstance(target, ast.Name):
        names[target.id] = value
    elif isinstance(target, (ast.Tuple, ast.List)):
        if not isinstance(value, tuple) or len(value) != len(target.elts):
            value = (unknown_from(value),) * len(target.elts)
        for part, item in zip(target.elts, value, strict=True):
            bind(part, item, names)


def _tests_a_file(test: ast.expr) -> bool:
    return any(isinstance(node, ast.Attribute) and node.attr in _FILE_TESTS for node in ast.walk(test))


class Evaluator:
    """Gives expressions their values. `call` and `member` are asked for whatever may run a package's functions."""

    def __init__(
        self,
        stdlib: Stdlib,
        dependencies: Dependencies,
        call: Callable[[ast.Call, Frame], object],
        member: Callable[[Record | Definition, str, Frame], object],
    ) -> None:
        self.stdlib = stdlib
        self._dependencies = dependencies
        self._call = call
        self._member = member

    def evaluate(self, text: str, frame: Frame) -> object:
        """Evaluate source text."""
        node = parse_expression(text)
        return self.value(node, frame) if node else UNKNOWN

    def force(self, value: object, frame: Frame) -> object:
        """Resolve a value that is deferred or pending."""
        if isinstance(value, PendingName):
            found = value.module.names.get(value.name, UNKNOWN)
            value = UNKNOWN if isinstance(found, PendingName) else found
        if not isinstance(value, Deferred):
            return value
        if not value.done:
            value.done, value.value = True, UNKNOWN
            with self._dependencies.running(value.module.unit):  # Its later users depend on the same.
                value.value = self.evaluate(value.text, Frame(frame.run, value.module, value.names, [], frame.depth))
        return value.value

    def lookup(self, name: str, frame: Frame) -> object:
        """Evaluate a name: local, global or built in."""
        value = frame.names.get(name, _UNBOUND)
        if value is _UNBOUND:
            value = frame.module.names.get(name, _UNBOUND)
        if value is _UNBOUND:
            return StdlibName(name) if hasattr(builtins, name) else UNKNOWN
        return self.force(value, frame)

    def attribute(self, owner: object, name: str, frame: Frame) -> object:
        """Evaluate `owner.name`."""
        if isinstance(owner, StdlibName):
            return self.stdlib.lookup(f"{owner.name}.{name}")
        if isinstance(owner, Module):
            return self.force(owner.names.get(name, UNKNOWN), frame)
        if isinstance(owner, (Record, Definition)):
            return self._member(owner, name, frame)
        if isinstance(owner, PathText) and (part := self.stdlib.path_attribute(owner, name)) is not None:
            return part
        if owner is self.stdlib.constants["sys.version_info"]:
            return self.stdlib.lookup(f"sys.version_info.{name}")
        return Method(owner, name) if isinstance(owner, (str, dict, tuple)) else unknown_from(owner)

    def conditional_value(self, node: ast.expr, frame: Frame) -> object:
        """Evaluate something that may not be reached."""
        group = Group([], conditional=True)
        value = self.value(node, replace(frame, steps=group.steps))
        if group.steps:
            frame.steps.append(group)
        return value

    def values(self, nodes: list[ast.expr], frame: Frame) -> list[object]:
        """Evaluate a list of expressions, and spread the starred ones."""
        values: list[object] = []
        for node in nodes:
            if isinstance(node, ast.Starred):
                inner = self.value(node.value, frame)
                values.extend(inner if isinstance(inner, tuple) else [unknown_from(inner)])
            else:
                values.append(self.value(node, frame))
        return values

    def value(self, node: ast.expr, frame: Frame) -> object:
        """Evaluate an expression, for one unit of fuel for each node."""
        frame.run.fuel -= 1
        if frame.run.fuel < 0:
            return UNKNOWN
        match node:
            case ast.Name():
                return self.lookup(node.id, frame)
            case ast.Constant():
                return node.value if is_plain(node.value) else UNKNOWN
            case ast.Attribute():
                return self.attribute(self.value(node.value, frame), node.attr, frame)
            case ast.Call():
                return self._call(node, frame)
            case ast.Tuple() | ast.List() | ast.Set() if len(node.elts) <= MAX_ITEMS:
                return attempt(tuple, self.values(node.elts, frame))
            case ast.Dict() if len(node.keys) <= MAX_ITEMS:
                keys = [self.value(key, frame) if key else UNKNOWN for key in node.keys]
                values = self.values(node.values, frame)
                if not is_plain(tuple(keys)):
                    return unknown_from(*values)
                return attempt(dict, zip(keys, values, strict=False))
            case ast.JoinedStr():
                parts = self.values(node.values, frame)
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
                sides = self.values([node.left, *node.comparators], frame)
                sides = [self.stdlib.environment(sides) if side == _ENVIRON else side for side in sides]
                results = [_compare(kind, *sides[index : index + 2]) for index, kind in enumerate(node.ops)]
                if False in results:
                    return False
                return all(each is True for each in results) or UNKNOWN
            case ast.IfExp():
                holds = truth(self.value(node.test, frame))
                if holds is not None:
                    return self.value(node.body if holds else node.orelse, frame)
                first, second = self.conditional_value(node.body, frame), self.conditional_value(node.orelse, frame)
                return first if same(first, second) else unknown_from(first, second)
            case ast.Subscript():
                return self._item(node, frame)
            case ast.Lambda(args=ast.arguments(args=[], posonlyargs=[], kwonlyargs=[], vararg=None, kwarg=None)):
                return Thunk(node.body, frame.names)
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
            result = self.conditional_value(operand, frame) if unsettled else self.value(operand, frame)
            holds = truth(result)
            if holds is decisive:
                is_settled = not unsettled or isinstance(result, bool) or not holds
                return result if is_settled else unknown_from(*unsettled, result)
            if holds is None:
                unsettled.append(result)
        return unknown_from(*unsettled, result) if unsettled else result

    def _item(self, node: ast.Subscript, frame: Frame) -> object:
        owner: Any = self.value(node.value, frame)
        if isinstance(node.slice, ast.Slice):
            bounds = (node.slice.lower, node.slice.upper, node.slice.step)
            key: object = slice(*(bound and self.value(bound, frame) for bound in bounds))
        else:
            key = self.value(node.slice, frame)
        if owner == _ENVIRON:
            owner = self.stdlib.environment([key])
        if frame.catching and isinstance(owner, dict) and isinstance(key, str) and key not in owner:
            frame.fail(Errors.OTHER)
        if isinstance(owner, (tuple, str, dict)) and not isinstance(key, Unknown):
            return attempt(owner.__getitem__, key)
        return unknown_from(owner)

    def _comprehension(self, element: ast.expr, loops: list[ast.comprehension], frame: Frame) -> object:
        if not loops:
            return (self.value(element, frame),)
        loop, *rest = loops
        items = self.value(loop.iter, frame)
        known = isinstance(items, (tuple, dict))
        found: list[object] = []
        for item in items if isinstance(items, (tuple, dict)) else [unknown_from(items)]:
            bind(loop.target, item, frame.names)
            tests = [truth(self.value(test, frame)) for test in loop.ifs]
            if False in tests or frame.run.fuel < 0:
                continue
            if None in tests and found and known and any(map(_tests_a_file, loop.ifs)):
                # Of the places where a file is sought, those that cannot be seen yield to one where it is.
                continue
            known &= None not in tests
            inner = self._comprehension(element, rest, frame) if known else self.conditional_value(element, frame)
            known &= isinstance(inner, tuple)
            found.extend(inner if isinstance(inner, tuple) else [inner])
        return attempt(tuple, found) if known and frame.run.fuel >= 0 else unknown_from(*found)


def _compare(kind: ast.cmpop, left: object, right: object) -> object:
    if isinstance(left, (Unknown, StdlibName)) or isinstance(right, (Unknown, StdlibName)):
        return UNKNOWN
    if isinstance(kind, (ast.Is, ast.IsNot)):
        if not any(side is None or isinstance(side, bool) for side in (left, right)):
            return UNKNOWN
        return (left is right) == isinstance(kind, ast.Is)
    if isinstance(kind, (ast.In, ast.NotIn)):
        pool = tuple(right) if isinstance(right, dict) else right
        found = attempt(operator.contains, pool, left) if is_plain((left, pool)) else UNKNOWN
        return found == isinstance(kind, ast.In) if isinstance(found, bool) else UNKNOWN
    if isinstance(left, tuple) and isinstance(right, tuple):
        # The first difference decides, so `sys.version_info >= (3, 8)` needs no micro version.
        for first, second in zip(left, right, strict=False):
            if not is_plain((first, second)) or first != second:
                return _compare(kind, first, second)
        left, right = len(left), len(right)
    return attempt(_ORDER[type(kind)], left, right) if is_plain((left, right)) else UNKNOWN


def combine(kind: ast.operator, left: object, right: object) -> object:
    """Apply a binary operator to values that may be partly unknown."""
    if isinstance(kind, ast.Add) and isinstance(left, tuple) and isinstance(right, tuple):
        return attempt(operator.add, left, right)
    if is_plain((left, right)):
        if isinstance(kind, ast.Div) and isinstance(left, str) and isinstance(right, str):
            return attempt(PathText, posixpath.join(left, right))
        # A width in a format could ask for any amount of memory.
        if isinstance(kind, ast.Mod) and isinstance(left, str) and not re.search(r"\d{3}|\*", left):
            return attempt(operator.mod, left, right)
        if type(kind) in _ARITHMETIC:
            return attempt(_ARITHMETIC[type(kind)], left, right)
    if isinstance(kind, ast.BitOr) and (isinstance(left, int) or isinstance(right, int)):
        # Of `dlopen` flags, keep the known side. The left one wins unless it is only RTLD_LAZY or RTLD_NOW.
        if isinstance(left, int) and left > RTLD_NOW:
            return left
        return right if isinstance(right, int) else UNKNOWN
    return unknown_from(left, right)

"""Python's operators, on values that may be partly unknown."""

import ast
import operator
import posixpath
import re
from collections.abc import Callable
from typing import Any

from willrun._imports.stdlib import attempt
from willrun._imports.values import UNKNOWN, PathText, Symbol, Unknown, is_plain, unknown_from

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


def compare(kind: ast.cmpop, left: object, right: object) -> object:
    if isinstance(left, (Unknown, Symbol)) or isinstance(right, (Unknown, Symbol)):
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
                return compare(kind, first, second)
        left, right = len(left), len(right)
    return attempt(_ORDER[type(kind)], left, right) if is_plain((left, right)) else UNKNOWN


def combine(kind: ast.operator, left: object, right: object) -> object:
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
        return left if isinstance(left, int) and left > 2 else right if isinstance(right, int) else UNKNOWN
    return unknown_from(left, right)

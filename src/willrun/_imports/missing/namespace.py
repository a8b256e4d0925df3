"""The names that a module's source can bind, on any path through it."""

import ast
import re
from collections.abc import Iterator
from dataclasses import dataclass, field

MAX_SOURCE = 1 << 20
"""Characters. A larger module is not parsed, and may then have any name."""

_SCOPES = (ast.FunctionDef, ast.AsyncFunctionDef, ast.ClassDef, ast.Lambda)
_READING_METHODS = ("keys", "values", "items", "get", "pop", "copy")
_READING_FUNCTIONS = ("list", "set", "sorted", "tuple", "dict", "frozenset")
_ONLY_NAMED = re.compile(r"(?i)logg|version|warn|error|format|split|partition|startswith|replace|tester|files|print")
"""Functions that are given `__name__` for its text, and not to change the module."""
_CHANGES_ITSELF = re.compile(r"\bexec\(|meta_path|global_enum|modules\s*(?:\[|\.\w+\()\s*__(?:name|package|spec)__")


@dataclass
class Namespace:
    """What a module's own source says of its names."""

    bound: set[str] = field(default_factory=set)
    stars: list[tuple[int, str]] = field(default_factory=list)
    """The level and the module of each `from ... import *`."""
    exported: set[str] | None = None
    """Its `__all__`, if that is written out."""
    is_open: bool = False
    """Whether it can get names that its source does not spell out as assignments."""
    is_attached: bool = False
    """Whether a lazy loader's `attach` makes its `__getattr__`, from names that the module or its stub lists."""


def parse_module(text: str) -> ast.Module | None:
    """The syntax tree of a module, or None if this Python cannot make one."""
    try:
        return ast.parse(text) if len(text) <= MAX_SOURCE else None
    except (SyntaxError, ValueError, RecursionError, MemoryError):
        return None


def read_namespace(text: str) -> Namespace:
    """Read a module's source."""
    tree = None if _CHANGES_ITSELF.search(text) else parse_module(text)
    if tree is None:
        return Namespace(is_open=True)
    found = Namespace(exported=_exported(tree, text))
    for names in re.findall(r"\bglobal +([\w, ]+)", text):
        found.bound.update(re.findall(r"\w+", names))
    for node in _module_scope(tree):
        match node:
            case ast.Name(id=name, ctx=ast.Store()) | ast.FunctionDef(name=name) | ast.ClassDef(name=name):
                found.bound.add(name)
            case ast.AsyncFunctionDef(name=name) | ast.MatchAs(name=str(name)):
                found.bound.add(name)
            case ast.ImportFrom(names=[ast.alias(name="*")]):
                found.stars.append((node.level, node.module or ""))
            case ast.alias():
                found.bound.add(node.asname or node.name.partition(".")[0])
            case ast.Call() if any(getattr(each, "id", "") == "__name__" for each in _arguments(node)):
                callee = ast.unparse(node.func)
                is_attach = re.search(r"attach(?:_stub)?$", callee) is not None
                found.is_attached |= is_attach
                found.is_open |= not is_attach and not _ONLY_NAMED.search(callee)
    if re.search(r"\b(?:globals|vars|locals)\(\)", text):
        found.is_open |= _writes_globals(tree, found.bound)
    return found


def _arguments(call: ast.Call) -> list[ast.expr]:
    return [*call.args, *(keyword.value for keyword in call.keywords)]


def _module_scope(tree: ast.Module) -> Iterator[ast.AST]:
    pending: list[ast.AST] = list(tree.body)
    while pending:
        yield (node := pending.pop())
        if not isinstance(node, _SCOPES):
            pending += ast.iter_child_nodes(node)


def _strings(node: ast.AST) -> list[str] | None:
    """The items of a literal list of strings."""
    items = node.elts if isinstance(node, ast.List | ast.Tuple | ast.Set) else [node]
    strings = [item.value for item in items if isinstance(item, ast.Constant) and isinstance(item.value, str)]
    return strings if len(strings) == len(items) and items != [node] else None


def _exported(tree: ast.Module, text: str) -> set[str] | None:
    for statement in tree.body if text.count("__all__") == 1 else ():
        match statement:
            case ast.Assign(targets=[ast.Name(id="__all__")]) if (names := _strings(statement.value)) is not None:
                return set(names)
    return None


def _writes_globals(tree: ast.Module, bound: set[str]) -> bool:
    """Say whether `globals()` or its like is used for more than reading. Names from a literal loop join `bound`."""
    harmless: set[ast.AST] = set()
    for node in ast.walk(tree):
        match node:
            case ast.FunctionDef(name="__getattr__" | "__dir__"):
                harmless.update(ast.walk(node))  # It only keeps what it would give anyway.
            case ast.For(target=ast.Name(id=variable)) if names := _strings(node.iter):
                bound.update(names)
                stores = (each for each in ast.walk(node) if isinstance(each, ast.Subscript))
                harmless.update(each.value for each in stores if getattr(each.slice, "id", "") == variable)
            case ast.Subscript(ctx=ast.Load() | ast.Del()):
                harmless.add(node.value)
            case ast.Attribute() if node.attr in _READING_METHODS:
                harmless.add(node.value)
            case ast.Compare():
                harmless.update(node.comparators)
            case ast.comprehension():
                harmless.add(node.iter)
            case ast.Call(func=ast.Name(id=callee)) if callee in _READING_FUNCTIONS:
                harmless.update(node.args)
    outermost = set(_module_scope(tree))
    for node in ast.walk(tree):
        match node:
            case ast.Call(func=ast.Name(id="globals" | "vars" | "locals" as callee), args=[]) if node not in harmless:
                if callee == "globals" or node in outermost:
                    return True
    return False

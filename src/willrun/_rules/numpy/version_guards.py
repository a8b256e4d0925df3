"""Finds the test with which a package refuses a version of NumPy as it is imported."""

import ast
import operator
import posixpath
import warnings
from collections.abc import Callable, Iterator, Sequence

from willrun._model.loads import Site
from willrun._model.versions import numbers
from willrun._tree import Tree

Release = tuple[int, ...]
_MAX_MODULES = 80
"""Such a test comes early, before the code that would trip over the wrong NumPy."""
_OPERATORS: dict[type[ast.cmpop], Callable[[Release, Release], bool]] = {
    ast.Lt: operator.lt,
    ast.LtE: operator.le,
    ast.Gt: operator.gt,
    ast.GtE: operator.ge,
}


def find_refusal(tree: Tree, location: str, module: str, installed: Release) -> Site | None:
    """Follow the package's own unconditional imports to an `if version < ...: raise` that holds for `installed`."""
    top = module.partition(".")[0]
    queue = list(dict.fromkeys((top, module)))
    read = 0
    for name in queue:
        stem = posixpath.join(location, *name.split("."))
        path = next(filter(tree.is_file, (f"{stem}/__init__.py", f"{stem}.py")), None)
        if path is None:
            continue
        if (read := read + 1) > _MAX_MODULES:
            break
        home = name if path.endswith("/__init__.py") else name.rpartition(".")[0]
        try:
            with warnings.catch_warnings(action="ignore"):
                steps = list(_steps(ast.parse(tree.read_text(path) or "").body))
            if line := _refusal(steps, installed):
                return Site(path, line)
        except (SyntaxError, ValueError, RecursionError, MemoryError):
            continue
        imported = (found for step in steps for found in _imported(step, home))
        queue += [found for found in dict.fromkeys(imported) if found.startswith(f"{top}.") and found not in queue]
    return None


def _steps(body: Sequence[ast.stmt]) -> Iterator[ast.stmt]:
    """The statements that surely run, and whose exceptions no handler swallows."""
    functions = {step.name: step for step in body if isinstance(step, ast.FunctionDef)}
    for step in body:
        match step:
            case ast.Try(handlers=handlers) if all(isinstance(each.body[-1], ast.Raise) for each in handlers):
                yield from _steps([*step.body, *step.orelse])
            case ast.Expr(ast.Call(ast.Name(name))) if name in functions:
                yield from _steps(functions[name].body)
            case _:
                yield step


def _imported(step: ast.stmt, home: str) -> Iterator[str]:
    names = []
    if isinstance(step, ast.Import):
        names = [alias.name for alias in step.names]
    elif isinstance(step, ast.ImportFrom):
        base = home.rsplit(".", step.level - 1)[0] if step.level else ""
        names = [".".join(filter(None, (base, step.module, alias.name))) for alias in step.names]
    for name in names:
        parts = name.split(".")
        yield from (".".join(parts[: count + 1]) for count in range(len(parts)))


def _refusal(steps: Sequence[ast.stmt], installed: Release) -> int | None:
    values: dict[str, ast.expr] = {}
    for step in steps:
        if isinstance(step, ast.Assign) and isinstance(step.targets[0], ast.Name):
            values[step.targets[0].id] = step.value
        branch: ast.stmt | None = step
        while isinstance(branch, ast.If):
            raises = (
                isinstance(branch.body[-1], ast.Raise) and "numpy" in "".join(map(ast.unparse, branch.body)).lower()
            )
            if raises and _holds(branch.test, values, installed):
                return branch.lineno
            branch = branch.orelse[0] if branch.orelse else None
    return None


def _holds(test: ast.expr, values: dict[str, ast.expr], installed: Release) -> bool:
    match test:
        case ast.BoolOp(ast.Or(), tests):
            return any(_holds(each, values, installed) for each in tests)
        case ast.Compare(left, [sign], [right]) if type(sign) in _OPERATORS and _is_numpy(left, values):
            bound = _release(right, values)
            return bool(bound) and _OPERATORS[type(sign)]((*installed, 0, 0)[: len(bound)], bound)
    return False


def _is_numpy(node: ast.expr, values: dict[str, ast.expr], depth: int = 3) -> bool:
    names = [part.id for part in ast.walk(node) if isinstance(part, ast.Name)]
    return any(
        name in ("np", "_np")
        or "numpy" in name.lower()
        or (depth > 0 and name in values and _is_numpy(values[name], values, depth - 1))
        for name in names[:8]
    )


def _release(node: ast.expr, values: dict[str, ast.expr], depth: int = 3) -> Release:
    match node:
        case ast.Constant(str(text)):
            return numbers(text)
        case ast.Tuple(parts):
            return numbers(".".join(str(part.value) if isinstance(part, ast.Constant) else "?" for part in parts))
        case ast.Call(args=[argument]):
            return _release(argument, values, depth)
        case ast.Name(name) if depth and name in values:
            return _release(values[name], values, depth - 1)
    return ()

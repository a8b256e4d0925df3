"""Where the import hooks of editable installs send names, read from their text."""

import posixpath
import re

from willrun._target.environment.windows import written_path
from willrun._target.system import join
from willrun._tree import Tree
from willrun._tree.paths import is_overlong

# A string that could start at an escaped quote would have a long one scanned again from each.
_STRING = r"""(?<!\\)(?:'(?:[^'\\\n]++|\\.)*+'|"(?:[^"\\\n]++|\\.)*+")"""
_HOOKS = (
    re.compile(r"^MAPPING\b[^=\n]*+=\s*+(\{.*?(?:\}[ \t\r]*+$|\Z))", re.MULTILINE | re.DOTALL),  # setuptools
    re.compile(r"^install\((\{.*)", re.MULTILINE | re.DOTALL),  # scikit-build-core: sources, then built files
)


def read_hook(tree: Tree, folder: str, hook_module: str) -> dict[str, str]:
    """The redirects set up by a module that a `.pth` file in `folder` imports."""
    text = tree.read_text(join(folder, f"{hook_module}.py"))
    if not text:
        return {}
    pairs = re.findall(rf"\.map_module\(\s*({_STRING}),\s*({_STRING})", text)  # the `editables` library
    for hook in _HOOKS:
        if table := hook.search(text):
            pairs += re.findall(rf"({_STRING}):\s*({_STRING})", table[1])
    redirects = {}
    for module, path in ((_literal(key), _literal(value)) for key, value in pairs):
        if path and not is_overlong(path) and all(part.isidentifier() for part in module.split(".")):
            parent, file = posixpath.split(written_path(tree, folder, path))
            stem = file.partition(".")[0] if file.endswith((".py", ".so", ".pyd")) else file
            redirects[module] = parent if stem == "__init__" else join(parent, stem)
    return redirects


def _literal(text: str) -> str:
    if "\\" not in text:
        return text[1:-1]
    import ast
    import warnings

    try:
        with warnings.catch_warnings(action="ignore"):  # of escapes that Python does not know
            return str(ast.literal_eval(text))
    except (SyntaxError, ValueError):
        return ""

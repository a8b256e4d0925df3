"""A notebook as a target: its cells and kernel, and the walk of its imports."""

import json
from collections.abc import Iterator
from pathlib import Path

from fuzz.targets._texts import tree_of
from willrun._imports import ImportWalker
from willrun._model.environment import Interpreter
from willrun._model.loads import SCRIPT
from willrun._model.text import decode_text
from willrun._target.base import ImportPath, Script
from willrun._target.scripts import read_notebook

_PYTHON = Interpreter(executable=None, version=(3, 12, 1), suffixes=(".so",))


def seeds(scratch: Path) -> Iterator[bytes]:
    cells = [
        {"cell_type": "markdown", "source": "# Title"},
        {"cell_type": "code", "source": ["%%time\n", "import absent\n", "if absent:\n", "    x = !ls"]},
        {"cell_type": "code", "source": "%%bash\nimport nothing"},
    ]
    yield json.dumps({"cells": cells, "metadata": {"kernelspec": {"name": "lab"}}}, indent=1).encode()


def run(data: bytes) -> None:
    script = Script("/n.ipynb", read_notebook("/n.ipynb", decode_text(data))[0])
    ImportWalker(ImportPath(tree=tree_of({"n.ipynb": data}), interpreter=_PYTHON, folders=(), script=script)).trace(
        SCRIPT
    )

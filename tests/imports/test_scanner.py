"""The lexical scanner against Python's own parser, and on damaged source."""

import ast
import pickle
import random
import sysconfig
from pathlib import Path

import pytest

from willrun._imports import ImportWalker, syntax
from willrun._imports.scanner import decode, line_at, scan
from willrun._model.environment import Interpreter
from willrun._target.base import ImportPath
from willrun._tree import HostTree

STDLIB = sorted(Path(sysconfig.get_path("stdlib")).glob("*.py"))


def parsed(node):
    for child in ast.iter_child_nodes(node):
        if isinstance(child, ast.Import | ast.ImportFrom):
            yield child.lineno, tuple(alias.name for alias in child.names)
        elif isinstance(child, ast.FunctionDef | ast.AsyncFunctionDef | ast.ClassDef):
            yield child.lineno, child.name
        else:
            yield from parsed(child)


def scanned(outline, text):
    in_classes = set()
    for item in syntax.walk(outline):
        if item.offset in in_classes:
            continue
        if isinstance(item, syntax.Import | syntax.ImportFrom):
            yield line_at(text, item.offset), tuple(name for name, _ in item.names)
        elif isinstance(item, syntax.Def | syntax.Class):
            yield line_at(text, item.offset), item.name
        if isinstance(item, syntax.Class):
            in_classes.update(inner.offset for inner in syntax.walk(item.body))


def test_agrees_with_the_parser_on_the_standard_library():
    assert len(STDLIB) > 100
    for path in STDLIB[::2]:
        data = path.read_bytes()
        text = decode(data)
        outline = scan(text)
        assert list(scanned(outline, text)) == list(parsed(ast.parse(data))), path
        assert pickle.loads(pickle.dumps(outline)) == outline


@pytest.mark.parametrize(
    "source",
    [
        b"\xef\xbb\xbfif x:\r\n\timport a\r\n",
        b"# coding: latin-1\nx = '\xe9'\nimport a",
        b'def f():\n    """\nimport b\n"""\nimport a',
        b"def f():\n    x = '''\n\"\"\"\nimport b\n'''\nimport a",
        b'def f():\n    return """\ndef g():\n    pass\n"""\n@d\nclass K(\nB,\n): pass\nimport a',
        b"def f():\n    x = [\n1]\nasync def g(): pass\nimport a",
        b'x = """\\\\"""\ny = """\\"""\nimport b\n\\\\\\"""\nimport c"""\nimport a',
        b"if x:\n  def f(): pass\n  def g(): pass\ndef h(): pass\nfrom a import \xc3\xa9",
        b"def f(): pass\nimport a",
        b"x = ((((((((1,\n2))))))))\nimport a",
        b"x = 'a\\\nimport b'\nimport \\\n  a",
        b"from . import (  # b, c\n    a,\n)",
    ],
)
def test_awkward_source(source):
    text = decode(source)
    assert list(scanned(scan(text), text)) == list(parsed(ast.parse(source)))


def test_damaged_source_is_walked(tmp_path):
    chance = random.Random(1)
    (tmp_path / "a.so").touch()
    for index, path in enumerate(STDLIB):
        data = bytearray(path.read_bytes()[:12_000])
        for _ in range(20):
            at = chance.randrange(len(data) + 1)
            data[at : at + chance.randrange(3)] = bytes([chance.choice(b"\"'()[]{}\\\n\t:;#=\0\xff ")])
        (tmp_path / f"m{index}.py").write_bytes(b"import a\n" + data)
    python = Interpreter(executable=None, version=None, suffixes=())
    walker = ImportWalker(ImportPath(tree=HostTree(), interpreter=python, folders=(str(tmp_path),)))
    for index in range(len(STDLIB)):
        assert [load.name for load in walker.trace(f"m{index}").loads] == ["a"]

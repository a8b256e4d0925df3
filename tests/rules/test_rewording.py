"""No logic reads willrun's own sentences: with every one of them scrambled, every decision is the same."""

import hashlib
from contextlib import contextmanager

import pytest

import willrun
from tests.support.broken import CAUSES, broken_environment, traceback_of
from tests.support.changing import Scene, cores
from tests.support.cuda import build_cuda_library
from tests.support.emulation import x86_linux
from tests.support.environments import install, make_venv, python_of
from tests.support.index import LocalIndex
from willrun._knowledge.signatures import signatures
from willrun._model.findings import Evidence, Finding, Fix, Skipped

pytestmark = x86_linux
SENTENCES = {Finding: ["summary"], Fix: ["summary"], Skipped: ["reason"], Evidence: ["facts", "symptom", "details"]}
PROSE = {"summary", "evidence", "details", "reason", "not_searched", "outcome"}
MARK = "§"


def scrambled(value):
    if isinstance(value, tuple):
        return tuple(map(scrambled, value))
    if value is None or value.startswith(MARK):
        return value
    return MARK + hashlib.sha256(value.encode("utf-8", "replace")).hexdigest()[:12]


@contextmanager
def other_words():
    """Scrambles each sentence as its value is made, before any other code can read it."""

    def rewording(original, names):
        def init(self, *args, **kwargs):
            original(self, *args, **kwargs)
            for name in names:
                object.__setattr__(self, name, scrambled(getattr(self, name)))

        return init

    with pytest.MonkeyPatch.context() as patch:
        for kind, names in SENTENCES.items():
            patch.setattr(kind, "__init__", rewording(kind.__init__, names))
        yield


def decisions(value):
    """All of a JSON report but its sentences."""
    if isinstance(value, dict):
        return {key: decisions(part) for key, part in value.items() if key not in PROSE}
    return list(map(decisions, value)) if isinstance(value, list) else value


def same_decisions(ask):
    plain = willrun.to_json(ask())
    with other_words():
        reworded = willrun.to_json(ask())
    assert all(finding["summary"].startswith(MARK) for finding in reworded["findings"])
    assert decisions(reworded) == decisions(plain)
    return plain


@pytest.fixture(scope="module")
def python(tmp_path_factory):
    return broken_environment(tmp_path_factory.mktemp("broken"))


@pytest.mark.parametrize("flags", [{}, {"verify": True}, {"glibc": "2.17"}], ids=str)
def test_check(python, flags):
    report = same_decisions(lambda: willrun.check(python=python, no_cache=True, **flags))
    assert {finding["cause"] for finding in report["findings"]} >= set(CAUSES.values())


def test_explain_with_an_environment(python, tmp_path_factory, monkeypatch):
    def explain(text):
        monkeypatch.setenv("WILLRUN_CACHE_DIR", str(tmp_path_factory.mktemp("cache")))
        return willrun.explain(text, python=python)

    for package in CAUSES:
        text = traceback_of(python, f"import {package}")
        assert same_decisions(lambda text=text: explain(text))["verdict"] == "fails"


@pytest.mark.parametrize(
    "flags", [{}, {"cpu": "westmere", "gpu": ["GTX 680"], "driver": "418", "cuda": "12.4"}], ids=str
)
def test_logs(flags):
    """Each text has the examples of two signatures, so that their findings can merge."""
    examples = [signature.example for signature in signatures()]
    seen = set()
    for text in map("\n".join, zip(examples, examples[7:] + examples[:7], strict=True)):
        report = same_decisions(lambda text=text: willrun.explain(text, **flags))
        seen |= {finding["cause"] for finding in report["findings"]}
    assert len(seen) > 20


@pytest.mark.parametrize(("gpu", "driver"), [("GTX 680", "418"), ("T4", "470"), ("RTX 5090", "580")])
def test_gpu_code(tmp_path, gpu, driver):
    kernels = build_cuda_library(tmp_path / "libkernels.so", "-gencode", "arch=compute_80,code=sm_80")
    venv = make_venv(tmp_path / "env")
    for name, requires in (("base", []), ("addon", ["base"])):
        install(venv, name, files={f"{name}/__init__.py": "", f"{name}/libkernels.so": kernels}, requires=requires)
    report = same_decisions(lambda: willrun.check(python=python_of(venv), gpu=[gpu], driver=driver, no_cache=True))
    assert report["findings"]


@pytest.mark.parametrize("fault", ["release", "variable"])
def test_fix(tmp_path, monkeypatch, fault):
    with LocalIndex(tmp_path / "index") as index:
        scene = Scene(tmp_path, index, cores(tmp_path))
        if fault == "release":
            scene.publish()
        else:
            scene.hide_a_library()
        for name, value in scene.variables.items():
            monkeypatch.setenv(name, value)
        assert same_decisions(lambda: willrun.fix(python=scene.python))["solved"]

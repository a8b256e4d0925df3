"""`explain --python` names what `check` finds for the failure in a real traceback, and nothing else."""

import pytest

import willrun
from tests.support.broken import CAUSES, broken_environment, traceback_of
from tests.support.emulation import x86_linux

pytestmark = x86_linux


@pytest.fixture(scope="module")
def python(tmp_path_factory):
    return broken_environment(tmp_path_factory.mktemp("broken"))


def errors(report):
    return [(found.cause, found.package) for found in report.findings if found.severity == "error"]


@pytest.mark.parametrize(("package", "cause"), CAUSES.items())
def test_explain_and_check_name_the_same_cause(python, package, cause):
    explained = willrun.explain(traceback_of(python, f"import {package}"), python=python)
    assert errors(explained) == errors(willrun.check(python=python, imports=[package])) == [(cause, package)]
    assert explained.findings[0].evidence[0].startswith("line ")


@pytest.mark.parametrize("code", ["1 / 0", "import never_installed", "import json; json.loads('needy')"])
def test_an_unrelated_failure_is_not_blamed_on_a_broken_package(python, code):
    assert errors(willrun.explain(traceback_of(python, code), python=python)) == []


def test_a_line_that_the_files_explain_is_not_also_called_harmless(python):
    report = willrun.explain("ModuleNotFoundError: No module named '_older'\n", python=python)
    assert [found.cause for found in report.findings] == ["python-abi-mismatch"]

"""Commands in advice must work when pasted, and reports must not show a pass for what was not judged."""

from dataclasses import replace

import pytest

from willrun._model import causes
from willrun._model.environment import Interpreter, Package
from willrun._model.faults import MissingLibrary
from willrun._model.findings import Finding, Fix, Group, Report, Skipped
from willrun._model.fixing import FixReport
from willrun._model.machine import Cpu, Machine
from willrun._model.usage import FileRef, RuleContext, Use
from willrun._report.commands import command_of
from willrun._report.fixing import write_fixes
from willrun._report.matrix import matrix
from willrun._report.page import Page
from willrun._rules.cpu.advice import cpu_fixes
from willrun._rules.damage.rule import Damage, judge_package
from willrun._rules.installing import install_fix
from willrun._rules.libraries.advice import missing_library_fixes
from willrun._target.requirements.opening import python_of

TORCH = Package(name="torch", version="2.1.0a0", location="", conda_record="/e/conda-meta/pytorch-2.1.0-cpu_0.json")
NO_GL = [MissingLibrary(file=FileRef("", ""), name="libGL.so.1")]


def conda(*packages):
    return RuleContext(machine=Machine(), manager="conda", packages=packages)


def damage_fixes(package, context):
    use = replace(Use.unknown(), file=FileRef("/e/a.so", "a.so", package))
    return judge_package([Damage(use=use, recorded=9, size=1)], context).fixes


def error(package, *fixes):
    return Finding(
        cause=causes.GLIBC_TOO_OLD, severity="error", confidence="certain", summary="No.", package=package, fixes=fixes
    )


def test_conda_is_given_its_own_name_and_version_of_a_package():
    (again,) = damage_fixes(TORCH, conda(TORCH))
    assert command_of(again) == "conda install --force-reinstall pytorch==2.1.0"
    assert again.steps[0].specs == ("pytorch==2.1.0",)
    assert command_of(install_fix("", conda(TORCH), "torch>2.1")) == "conda install 'pytorch>2.1'"


def test_in_a_conda_environment_a_wheel_is_swapped_by_pip_alone():
    wheel = Package(name="opencv-python", version="4.9", location="")
    assert command_of(missing_library_fixes(NO_GL, wheel, conda(wheel))[0]) == (
        "python -m pip uninstall -y opencv-python && "
        "python -m pip install --force-reinstall --no-deps opencv-python-headless==4.9"
    )


def test_pip_is_not_told_to_swap_what_conda_installed():
    own = Package(name="opencv-python", version="4.9", location="", conda_record="/e/conda-meta/py-opencv-4.9-0.json")
    fixes = missing_library_fixes(NO_GL, own, conda(own))
    assert [command_of(fix).split()[0] for fix in fixes] == ["conda", "sudo", "sudo"]


@pytest.mark.parametrize(("version", "warned"), [("2.1.0+cu121", True), ("2.1.0", False)])
def test_a_build_from_another_index_is_said_to_need_it(version, warned):
    (again,) = damage_fixes(Package(name="torch", version=version, location=""), RuleContext(machine=Machine()))
    assert ("--index-url" in again.summary) == warned


@pytest.mark.parametrize(("march", "commands"), [("armv8.2-a+fp16", 1), ("$(touch x)", 0), ('a" "b', 0)])
def test_a_profile_puts_no_code_into_a_command(march, commands):
    context = RuleContext(machine=Machine(cpu=Cpu(march=march)))
    assert sum(command_of(fix) is not None for fix in cpu_fixes(["avx"], None, context)) == commands


@pytest.mark.parametrize(
    ("suffix", "python"),
    [
        (".cpython-313t-x86_64-linux-gnu.so", "3.13t"),
        (".cp313t-win_amd64.pyd", "3.13t"),
        (".cp313-win_amd64.pyd", "3.13"),
    ],
)
def test_a_free_threaded_python_gets_its_own_wheels(suffix, python):
    assert python_of(Interpreter(executable=None, version=(3, 13), suffixes=(suffix,))) == python


def test_fix_names_what_it_could_not_judge():
    fix, page = Fix(summary="Upgrade.", checked="inspected"), Page()
    skipped = Skipped(file="other.so", reason="permission denied", blocking=True)
    report = Report(machine=Machine(), findings=(error("a", fix),), skipped=(skipped,))
    write_fixes(page, FixReport(report=report, joint=fix), verbose=False)
    assert "other.so: permission denied" in page.text()


@pytest.mark.parametrize(("blocking", "shown"), [(True, "?"), (False, "ok")])
def test_one_failure_does_not_make_the_unjudged_rest_of_a_machine_ok(blocking, shown):
    skipped = Skipped(file="b.so", reason="its GPU is not known", blocking=blocking)
    group = Group(names=("n",), report=Report(machine=Machine(), findings=(error("a"),), skipped=(skipped,)))
    _, (row,) = matrix(Report(machine=Machine(), findings=(error("a"), error("b")), groups=(group,)))
    assert (row.cells[1], row.no_finding) == (None, shown)

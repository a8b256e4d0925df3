"""The scoreboard's own logic. Nothing here downloads a package."""

import json
import shlex
import sys

import pytest

from scoreboard.cache import Cache
from scoreboard.cli import main
from scoreboard.installers import find_python, uv_source_options
from scoreboard.product import Answer, ask
from scoreboard.suite import Score
from scoreboard.suites import SUITES, cpu, loader
from scoreboard.tools import Command, ScoreboardError
from tests.support.tools import compile_native, tool

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="the scoreboard builds Linux environments")

THIS_PYTHON = "{}.{}".format(*sys.version_info)


@pytest.fixture
def cache(tmp_path, monkeypatch):
    monkeypatch.setenv("WILLRUN_SCOREBOARD_DIR", str(tmp_path / "cache"))
    return Cache.default()


@pytest.fixture
def scoreboard(cache, tmp_path, capsys):
    """Run a suite on the given rows, and return the exit status and the output."""

    def run(suite, rows, *options):
        path = tmp_path / "cases.json"
        path.write_text(json.dumps(rows))
        try:
            status = main([suite, "--cases", str(path), *options])
        except SystemExit as stop:
            status = stop.code
        return status, "".join(capsys.readouterr())

    return run


def test_a_folder_is_rebuilt_only_when_its_recipe_changes(cache):
    for recipe, name in [(1, "first"), (1, "unchanged"), (2, "changed")]:
        folder = cache.ensure("case", recipe, lambda at, name=name: (at / name).touch())
        assert [path.name for path in folder.iterdir()] == ["first" if recipe == 1 else "changed"]


def test_an_interrupted_build_is_not_reused(cache):
    def fail(folder):
        raise ScoreboardError("disk full")

    cache.ensure("case", 1, lambda at: None)
    with pytest.raises(ScoreboardError):
        cache.ensure("case", 2, fail)
    assert (cache.ensure("case", 1, lambda at: (at / "rebuilt").touch()) / "rebuilt").exists()


def test_cases_with_one_id_have_one_recipe(cache):
    """Suites share the cache, so otherwise each would keep rebuilding the other's environment."""
    recipes = {}
    for suite in (cpu.SUITE, cpu.MORE, loader.SUITE):
        for case in suite.load(cache):
            assert recipes.setdefault(case.id, case.environment.recipe) == case.environment.recipe


def test_uv_gets_the_sources_that_pip_would_use():
    config = ":env:.find-links='/new'\nglobal.find-links='/old'\nglobal.extra-index-url='file:///a\\nfile:///b'\n"
    assert uv_source_options(config)[:-1] == [
        "--extra-index-url=file:///a",
        "--extra-index-url=file:///b",
        "--find-links=/new",
    ]


def test_a_missing_python_is_named(cache, tmp_path, monkeypatch):
    monkeypatch.setenv("PATH", str(tmp_path))
    with pytest.raises(ScoreboardError, match=r"no Python 3\.6"):
        find_python("3.6", cache)


@pytest.mark.parametrize(
    ("statuses", "right", "false_alarm"),
    [
        ((1, 1, 0, 0), True, False),
        ((1, 0, 0, 0), False, False),
        ((1, 1, 1, 0), False, True),
        ((1, 1, 3, 0), False, False),
        ((1, 3, 0, 0), False, False),
        ((1, 1, 0, 1), True, True),
        ((3, 3, 3, 3), False, False),
    ],
)
def test_cpu_score(statuses, right, false_alarm):
    score = cpu.judge("SandyBridge", dict(zip(cpu.CPUS, map(Answer, statuses), strict=True)))
    assert (score.right, score.false_alarm) == (right, false_alarm)


@pytest.mark.parametrize(
    ("cause", "answer", "right"),
    [
        (None, Answer(0), True),
        (None, Answer(3), False),
        (None, Answer(1, "library-missing"), False),
        ("library-missing", Answer(1, "library-missing"), True),
        ("library-missing", Answer(1, "cxx-abi-mismatch"), True),
        ("library-missing", Answer(1, "glibc-too-old"), False),
        ("library-missing", Answer(0), False),
    ],
)
def test_loader_score(cache, cause, answer, right):
    case = loader.parse({"id": "a", "imports": ["a"], "cause": cause, "also": ["cxx-abi-mismatch"]}, cache)
    assert case.judge(answer).right == right


@pytest.mark.parametrize(("name", "needed"), [("cpu", [19, 21]), ("loader", [55, 24, 1])])
def test_targets(cache, name, needed):
    suite = SUITES[name]
    targets = suite.targets([(case, Score(False, "not built", answered=False)) for case in suite.load(cache)])
    assert [(target.reached, target.needed) for target in targets] == [(0, count) for count in needed]


def printing(report, status):
    return Command([sys.executable, "-c", f"print({json.dumps(report)!r}); raise SystemExit({status})"])


def test_the_cause_is_that_of_the_first_error():
    findings = [
        {"severity": severity, "cause": cause, "summary": "why"}
        for severity, cause in [("warning", "a"), ("error", "b"), ("error", "c")]
    ]
    assert ask(printing({"verdict": "fails", "findings": findings}, 1)) == Answer(1, "b", "why")


def test_a_status_without_a_matching_report_is_no_answer():
    with pytest.raises(ScoreboardError, match="exit 1 without a report: ZeroDivisionError"):
        ask(Command([sys.executable, "-c", "1/0"]))
    with pytest.raises(ScoreboardError, match="exit 0 with the verdict fails"):
        ask(printing({"verdict": "fails", "findings": []}, 0))


def test_a_case_that_cannot_be_built_is_not_a_pass(scoreboard):
    status, output = scoreboard("loader", [{"id": "a", "imports": ["os"], "copy": {"absent*": "."}}])
    assert status == 1
    assert "NOT BUILT a: nothing matches absent*" in output
    assert "| Working environments pass | 0 of 1 | 1 | **no** |" in output


def test_tracebacks_are_those_of_the_broken_cases_and_must_show_a_cause(scoreboard):
    rows = [{"id": "works", "imports": ["json"]}, {"id": "fails", "imports": ["absent"], "cause": "library-missing"}]
    status, output = scoreboard("tracebacks", [{**row, "interpreter": sys.executable} for row in rows])
    assert status == 1
    assert "| The same cause as `check` | 0 of 1 | 1 | **no** |" in output


def test_the_import_oracle_reports_what_differs_from_the_record(scoreboard):
    broken = {"cause": "library-missing", "error": "ModuleNotFoundError: No module named 'absent'"}
    rows = [
        {"id": "works", "imports": ["json"]},
        {"id": "fails", "imports": ["absent"], **broken},
        {"id": "healed", "imports": ["json"], **broken},
        {"id": "other-reason", "imports": ["gone"], **broken},
    ]
    rows = [{**row, "interpreter": sys.executable} for row in rows]
    assert scoreboard("loader", rows, "--oracle", "--build-only", "--only", "works", "fails")[0] == 0
    status, output = scoreboard("loader", rows, "--oracle", "--build-only")
    assert status == 1
    assert "healed [ORACLE DIFFERS: it works]" in output
    assert "other-reason [ORACLE DIFFERS: ModuleNotFoundError: No module named 'gone']" in output


def test_the_program_oracle_sees_a_missing_library(cache, tmp_path):
    library = compile_native("int f(void) { return 0; }", tmp_path / "libf.so")
    source = "int f(void); int main(void) { return f(); }"
    compile_native(source, tmp_path / "bin/tool", f"-L{tmp_path}", "-lf", f"-Wl,-rpath,{tmp_path}", shared=False)
    case = loader.parse({"id": "a", "programs": str(tmp_path / "bin")}, cache)
    assert case.measure() is None
    library.unlink()
    assert case.measure() == "tool: libf.so => not found"


def test_the_cpu_oracle_finds_the_first_cpu_with_avx(cache, tmp_path, monkeypatch):
    tool("qemu-x86_64", "qemu-user")
    # The venv is made from this interpreter, whatever else is installed.
    monkeypatch.setattr("scoreboard.installers._installed_pythons", lambda version: [sys.executable])
    library = compile_native('void f(void) { __asm__("vzeroupper"); }', tmp_path / "libavx.so")
    code = f"import ctypes; ctypes.CDLL({str(library)!r}).f()"
    case = cpu.parse({"id": "a", "python": THIS_PYTHON, "imports": [], "code": code, "weakest_cpu": "Conroe"}, cache)
    case.build()
    assert case.measure() == "SandyBridge"


def test_show_maps_a_chroot_and_a_foreign_loader_to_flags(scoreboard, cache):
    foreign = {"glibc": "2.28", "program": "$WORK/ld.so", "library_path": []}
    rows = [
        {"id": "a", "chroot": True, "interpreter": "/bin/py", "variables": {"PYTHONPATH": "/site"}, "imports": ["x"]},
        {"id": "b", "loader": foreign, "imports": ["x", "y"]},
    ]
    _, output = scoreboard("loader", rows, "--show")
    first, second = (" ".join(shlex.split(line)) for line in output.splitlines() if not line.startswith("#"))
    assert first.startswith("PYTHONPATH=/site ")
    assert first.endswith(f"check --root {cache.path}/cases/a/root --python /bin/py --import x --format json")
    assert second.endswith("/cases/b/env/bin/python --glibc 2.28 --import x --import y --format json")
    assert not cache.path.exists()


@pytest.mark.parametrize(
    ("rows", "options", "message"),
    [
        ([], [], "holds no cases"),
        ([{"imports": ["x"]}], [], "lacks 'id'"),
        ([{"id": "../a", "imports": ["x"]}], [], "not a plain file name"),
        ([{"id": "a", "imports": ["x"]}] * 2, [], "used twice"),
        ([{"id": "a", "imports": ["x"], "instal": []}], [], "instal"),
        ([{"id": "a", "imports": ["x"]}], ["--only", "b"], "no such case in loader: b"),
    ],
)
def test_bad_input_gives_one_line(scoreboard, rows, options, message):
    status, output = scoreboard("loader", rows, *options)
    assert (status, output.count("\n")) == (2, 1)
    assert message in output

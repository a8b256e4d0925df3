"""Real output of every command keeps to docs/schemas, and to what format 1 has promised.

The files in fixtures/format_1 are the promise: add to them, and never regenerate them. They are real output, with
shorter paths and lists of libraries. The GPUs and the driver in profile.json are made up.
"""

import json

import pytest
from jsonschema import Draft202012Validator

from tests.binary.test_fatbin_rocm import plain
from tests.commands.test_fleet import SRUN
from tests.crash.test_core import dump
from tests.support.cli import willrun
from tests.support.cuda import holding
from tests.support.emulation import x86_linux
from tests.support.environments import install, write_files
from tests.support.index import LocalIndex
from tests.support.schemas import FORMATS, SCHEMAS, violations
from tests.support.tools import compile_native, tool
from tests.support.workshop import STORED, Workshop
from willrun._machine.profile import load_profile, to_profile

CASES = {
    "check": ("report", "check --cpu westmere --strict"),
    "check-verify": ("report", "check --verify --import user"),
    "check-many": ("report", "check --machine profiles/"),
    "check-promised": ("report", "check dist/ --config promise.toml"),
    "explain": ("report", "explain error.log --machine ci/node.json"),
    "explain-core": ("core", "explain crash.core"),
    "explain-cause": ("cause", "explain --cause static-tls"),
    "fix": ("fix", "fix --cpu westmere"),
    "fix-nothing": ("fix", "fix --apply --yes"),
    "fix-restore": ("restore", "fix --restore"),
    "needs": ("needs", "needs dist/ libkernels.so libhip.so libcut.so"),
    "run": ("run", "run --cpu westmere --output out.json -- python train.py"),
    "machine": ("machine", "machine --machine ci/node.json --driver 340.96"),
    "machine-slurm": ("cluster", "machine --slurm"),
}


@pytest.fixture(scope="module")
def output(tmp_path_factory):
    """Gives a case's real JSON."""
    tool("qemu-x86_64", "qemu-user")
    top = tmp_path_factory.mktemp("formats")
    folder = top / "project"

    def real(case):
        words = CASES[case][1].split()
        if prepare := PREPARATIONS.get(case):
            prepare(folder)
        result = willrun(words[0], "--json", *words[1:], cwd=folder, env=variables)
        return json.loads((folder / "out.json").read_text()) if "--output" in words else result.json

    with LocalIndex(top / "index") as index:
        variables = Workshop(top, index).furnish(folder, "profiles/ libkernels.so")
        install(folder / ".venv", "user", files={"user.py": "import fastmath"})
        write_files(folder, {"profiles/empty.json": "", "promise.toml": '[tool.willrun]\ncpu = "x86-64-v2"\n'})
        stand_ins = {"srun": SRUN, "sinfo": "#!/bin/sh\necho 'old1|a|idle|'; echo 'off|a|down*|'\n"}
        for program in write_files(top / "bin", stand_ins).iterdir():
            program.chmod(0o755)
        yield real


def make_core(folder):
    crash = compile_native("volatile float a; int main(void) { a *= a; }", folder / "crash", "-mavx", shared=False)
    dump("qemu", folder, crash).rename(folder / "crash.core")


def make_libraries(folder):
    library = holding(folder / "libhip.so", {".hip_fatbin": plain("gfx1030")})
    (folder / "libcut.so").write_bytes(library.read_bytes()[:100])


PREPARATIONS = {"explain-core": make_core, "needs": make_libraries}


def fields(value, path="$"):
    """The path and type of everything that is not null. Library names are data, so they count as one."""
    if path.endswith((".machine", ".profiles[]")):  # Its facts are the host's. The case `machine` has them all.
        inner = []
    elif isinstance(value, dict):
        named = path.endswith((".libraries", ".symbol_versions"))
        inner = [fields(each, f"{path}.{'*' if named else key}") for key, each in value.items()]
    else:
        inner = [fields(each, f"{path}[]") for each in value] if isinstance(value, list) else []
    return {(path, None), *([] if value is None else [(path, type(value).__name__)])}.union(*inner)


def stored(name):
    return json.loads((STORED / f"{name}.json").read_text())


@x86_linux
@pytest.mark.parametrize("case", CASES)
def test_output_keeps_to_its_schema_and_has_all_that_was_promised(case, output):
    today = output(case)
    assert violations(today, CASES[case][0]) == []
    assert fields(stored(case)) - fields(today) == set()


@pytest.mark.parametrize("case", CASES)
def test_stored_output_is_still_valid(case):
    assert violations(stored(case), CASES[case][0], strict=False) == []


def test_a_stored_profile_opens_whole():
    profile = stored("profile")
    assert violations(profile, "profile") == []
    assert kept(to_profile(load_profile(STORED / "profile.json")), profile) == profile


def kept(today, then):
    """Today's value, less the fields that were added since."""
    if isinstance(then, dict):
        return {key: kept(today[key], value) for key, value in then.items()}
    return [kept(*pair) for pair in zip(today, then, strict=True)] if isinstance(then, list) else today


@pytest.mark.parametrize("name", ["check", "machine", "machine-slurm"])
def test_stored_output_still_serves_as_a_machine(name, tmp_path):
    library = compile_native("int f(void) { return 1; }", tmp_path / "libplain.so")
    report = willrun("check", library, "--machine", STORED / f"{name}.json", "--json").json
    machines = [group["machine"] for group in report["groups"]] or [report["machine"]]
    assert any("sse4_2" in (machine["cpu"]["features"] or ()) for machine in machines)


def test_every_schema_is_sound_and_has_real_output():
    for schema in SCHEMAS.values():
        Draft202012Validator.check_schema(schema)
    assert {format for format, _ in CASES.values()} | {"profile"} == set(FORMATS)


@pytest.mark.parametrize(
    "pick",
    [
        lambda report: report,
        lambda report: report["fix"],
        lambda report: report["findings"][0]["fixes"][0],
        lambda report: report["machine"]["cpu"],
    ],
)
def test_a_new_field_passes_the_published_schema_and_fails_these_tests(pick):
    report = stored("fix")
    before = violations(report, "fix")
    pick(report)["novelty"] = 1
    assert violations(report, "fix", strict=False) == []
    assert any("novelty" in violation for violation in set(violations(report, "fix")) - set(before))

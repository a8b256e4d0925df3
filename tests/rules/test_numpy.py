"""Modules are compiled here with the strings and tests that NumPy's headers, Cython and pybind11 leave in real ones."""

import platform

import pytest

from tests.support.cli import willrun
from tests.support.environments import install, make_venv, python_of
from tests.support.tools import compile_native
from willrun._knowledge.numpy_abi import first_with_api_of

ABI_TEST = "module compiled against ABI version 0x%x but this version of numpy is 0x%x"
OLD_MACRO = "numpy.core.multiarray failed to import"
SIZE_TEST = ("flatiter", "%s.%s size changed, may indicate binary incompatibility")
C_ON_1 = ("numpy.core._multiarray_umath", "_ARRAY_API", ABI_TEST, OLD_MACRO)
C_ON_2 = (*C_ON_1, "numpy._core._multiarray_umath", "against NumPy C-API version 0x%x (NumPy 1.23) but")
CYTHON_ON_1 = (OLD_MACRO, *SIZE_TEST)
PYBIND11_ON_1 = ("numpy.core.multiarray", "_ARRAY_API")
RUST = ("numpy._core", "_ARRAY_API", "module compiled against ABI version 0x", " but this version of numpy is 0x")
VERSION_TEST = """
unsigned (**table)(void);
int puts(const char *);
int check(void) {
    if (0x01000009 != table[0]()) return puts("abi");
    if (0x10 > table[211]()) return puts("api");
    return 0;
}
"""


def judge(tmp_path, numpy, strings=(), *, source="import demo._ext", code="", flags=(), requires=(), files=None):
    venv = make_venv(tmp_path / "env")
    constants = ", ".join(f'"{text}"' for text in ("demo", *strings))
    text = f"{code}\nconst char *texts[] = {{{constants}}}; void *PyInit__ext(void) {{ return texts; }}"
    module = compile_native(text, tmp_path / "_ext.so", *flags)
    install(venv, "numpy", numpy)
    install(
        venv, "demo", "1.0", {"demo/__init__.py": source, "demo/_ext.so": module, **(files or {})}, requires=requires
    )
    findings = willrun("check", "--python", python_of(venv), "--import", "demo", "--format", "json").json["findings"]
    findings = [finding for finding in findings if not finding["cause"].startswith("dependency-")]
    assert {finding["cause"] for finding in findings} <= {"numpy-abi-mismatch"}
    return findings


def severities(findings):
    return [finding["severity"] for finding in findings]


@pytest.mark.parametrize(
    ("strings", "numpy", "wanted"),
    [
        (C_ON_1, "2.0.2", ["error"]),
        (C_ON_1, "1.26.4", []),
        (C_ON_2, "2.0.2", []),
        (C_ON_2, "1.23.0", []),
        (C_ON_2, "1.22.4", ["error"]),
        (RUST, "2.0.2", []),
        (CYTHON_ON_1, "2.0.2", ["error"]),
        (("numpy", *SIZE_TEST), "2.0.2", []),  # Compressed strings prove nothing.
        (PYBIND11_ON_1, "2.0.2", ["warning"]),
        ((*PYBIND11_ON_1, "numpy._core"), "2.0.2", []),
        (("numpy.core.multiarray",), "2.0.2", []),  # As in code that reads pickles.
    ],
)
def test_builds_against_versions(tmp_path, strings, numpy, wanted):
    assert severities(judge(tmp_path, numpy, strings)) == wanted


def test_an_optional_module_is_a_warning_with_a_way_forward(tmp_path):
    [finding] = judge(tmp_path, "2.1.0", C_ON_1, source="try:\n    import demo._ext\nexcept ImportError:\n    pass")
    assert finding["severity"] == "warning"
    assert "'demo>1.0'" in finding["fixes"][0]["command"]


@pytest.mark.skipif(platform.machine() != "x86_64", reason="the version is read from x86-64 code")
@pytest.mark.parametrize("level", ["-O0", "-O2"])
@pytest.mark.parametrize(("numpy", "wanted"), [("1.22.4", ["numpy>=1.23,<2"]), ("1.23.0", [])])
def test_the_api_version_is_read_from_code(tmp_path, level, numpy, wanted):
    findings = judge(tmp_path, numpy, C_ON_1, code=VERSION_TEST, flags=[level])
    assert [finding["fixes"][1]["command"].split()[-1].strip("'") for finding in findings] == wanted


@pytest.mark.parametrize(("requires", "wanted"), [("numpy>=1.21", ["note"]), ("numpy", ["warning"])])
def test_a_spare_module_for_a_newer_numpy(tmp_path, requires, wanted):
    judge(tmp_path, "1.22.4", C_ON_2, source="", requires=[requires])
    assert severities(willrun("check", tmp_path / "env", "--json").json["findings"]) == wanted


def test_releases_that_share_an_api_are_alike():
    assert [first_with_api_of(release) for release in [(1, 19), (2, 2), (9, 0)]] == [(1, 16), (2, 1), (9, 0)]


GUARD = """
import numpy as np
have = tuple(map(int, np.__version__.split(".")[:2]))
oldest = (1, 22)
def require():
    if have < oldest:
        raise ImportError("needs a newer NumPy")
    elif have > (2, 0):
        raise ImportError("needs an older NumPy")
require()
"""


@pytest.mark.parametrize(
    ("numpy", "requires", "source", "wanted"),
    [
        ("1.21.6", "numpy>=1.22", "from .compat import have", ["error"]),
        ("2.1.0", "numpy<2.1,>=1.22", "from . import compat", ["error"]),
        ("2.0.2", "numpy<2", "from . import compat", ["note"]),
        ("1.23.0", "numpy (>=1.24)", "from . import compat", ["warning"]),
        ("1.21.6", "numpy>=1.22", "try:\n    from . import compat\nexcept ImportError:\n    pass", ["warning"]),
        ("1.21.6", "numpy>=1.25", "from numpy.exceptions import AxisError", ["error"]),
        ("1.21.6", 'numpy>=1.22; python_version < "3"', "", []),
        ("1.21.6", 'numpy>=1.22; extra == "fast"', "", []),
        ("1.21.6", "numpy-financial>=9", "", []),
        ("1.21.6", "numpy>>nonsense", "", []),
    ],
)
def test_a_broken_pin_is_an_error_only_with_a_sign_of_failure(tmp_path, numpy, requires, source, wanted):
    findings = judge(tmp_path, numpy, source=source, requires=[requires], files={"demo/compat.py": GUARD})
    assert severities(findings) == wanted

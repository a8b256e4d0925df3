"""Mangled names that refer to their own parts, and so grow exponentially."""

from willrun._binary.demangle import demangle, function_name


def itanium(levels):
    return "_Z1f1aIiE" + "".join(f"S_IS{level:X}_S{level:X}_E" for level in range(levels))


def microsoft(levels):
    return "?f@@YAXPAH" + "".join(f"P6AX{str(level) * 4}@Z" for level in range(levels)) + "@Z"


def test_a_few_repeats_are_spelled_out():
    assert demangle(itanium(2)).count("int") == 1 + 2 + 4
    assert demangle(microsoft(2)).count("int") == 1 + 4 + 16


def test_a_name_that_would_explode_stays_mangled():
    for name in (itanium(16), microsoft(8)):
        assert demangle(name) == name


def test_the_compilers_suffix_is_no_part_of_a_name():
    assert function_name("_Z3foov.lto_priv.6") == "foo()"
    assert function_name("run_8.constprop.0.isra.1") == function_name("run_8.cold") == "run_8"
    assert function_name("main.part.Close") == "main.part.Close"

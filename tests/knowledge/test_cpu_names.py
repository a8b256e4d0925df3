import json
import re
import subprocess
from pathlib import Path

import archspec.cpu
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.support.tools import tool
from willrun._knowledge.cpus.features import X86_FEATURES, feature_named
from willrun._knowledge.cpus.names import feature_label, level_needed, level_of, lookup_cpu, oldest_with, qemu_model
from willrun._knowledge.cpus.tables import families, features_of_recipe, generations, qemu_models
from willrun._model.errors import WillrunError
from willrun._model.machine import Cpu

# name | generation | features that it has (+) and lacks (-)
NAMES = """
westmere | Westmere | +aes -avx
Sandy Bridge | Sandy Bridge | +avx -f16c
Intel SandyBridge | Sandy Bridge | +avx
conroe | Conroe | +ssse3 +cx16 -sse4_1
Conroe-v1 | Conroe | +ssse3 -cx16
core2duo | Conroe | +ssse3 -sse4_1
corei7 | Nehalem | +sse4_2 -aes
penryn | Penryn | +sse4_1 -sse4_2 -popcnt
znver3 | Zen 3 | +vaes -avx512f
Zen 2 | Zen 2 | +avx2 -vaes
zen+ | Zen+ | +sha_ni -fma4
k10 | K10 | +popcnt +sse4a +abm -ssse3 -sse4_1
goldmont | Goldmont | +sha_ni -avx
Alder Lake | Alder Lake | +avx_vnni -avx512f
x86-64 | | +sse2 -sse3
x86_64_v3 | | +avx2 -aes
v4 | | +avx512bw -avx512_vnni
x86-64-v2-AES | | +aes -pclmulqdq -avx
Common KVM processor | | +sse3 -ssse3
QEMU Virtual CPU version 2.5+ | | +sse3 -popcnt
Haswell-noTSX-IBRS | Haswell | +avx2
Skylake-Server-v4 | Skylake-SP | +avx512f
EPYC-Milan | Zen 3 | -vaes
EPYC-Milan-v2 | Zen 3 | +vaes
AMD EPYC Processor (with IBPB) | Zen | +avx2
Intel Core Processor (Haswell, no TSX) | Haswell | +avx2
Intel Core Processor (Haswell, no TSX, IBRS),-avx2 | Haswell | +avx -avx2
Intel Core Processor (Skylake, IBRS, no TSX) | Skylake | -avx512f
Intel Core i7 9xx (Nehalem Core i7, IBRS update) | Nehalem | -aes
Haswell,-avx | Haswell | +bmi2 -avx2 -fma -f16c
Haswell,xsave=off | Haswell | -avx
kvm64,+ssse3,+sse4.1,+pcid | | +ssse3 +sse4_1 -sse4_2
kvm64,flags=+aes;+pcid | | +aes
i5-520M | Westmere | +aes -avx
i3-350M | Westmere | +sse4_2 -aes
i7 920 | Nehalem | -aes
i7-980X | Westmere | +aes
i7-720QM | Nehalem | -aes
Intel(R) Core(TM) i7 CPU         M 620  @ 2.67GHz | Westmere | +aes
Intel(R) Core(TM) i7 CPU       Q 720  @ 1.60GHz | Nehalem | -aes
i7-3930K | Sandy Bridge | -f16c
i7-4960X | Ivy Bridge | -avx2
i7-5820K | Haswell | -adx
i7-6950X | Broadwell | +adx
i7-7740X | Kaby Lake | -avx512f
i9-9900K | Coffee Lake | -avx512f
i9-9900X | Skylake-SP | +avx512f
i9-10900K | Comet Lake | -avx512f
i9-10900X | Cascade Lake | +avx512_vnni
i7-1065G7 | Ice Lake | +avx512f
11th Gen Intel(R) Core(TM) i5-1135G7 @ 2.40GHz | Tiger Lake | +avx512_vp2intersect
i7-11700K | Rocket Lake | +avx512f -avx512_vp2intersect
12th Gen Intel(R) Core(TM) i7-1260P | Alder Lake | -avx512f
Core Ultra 7 155H | Meteor Lake | +avx2 -avx512f
Core 2 Duo P8600 | Penryn | +sse4_1
Intel(R) Core(TM)2 Quad CPU    Q6600  @ 2.40GHz | Conroe | -sse4_1
Celeron N5105 | Tremont | +sse4_2 +gfni -avx
J4125 | Goldmont Plus | -avx
J1900 | Silvermont | -aes
Intel(R) N100 | Gracemont | +avx2
Pentium G4560 | Kaby Lake | +abm -avx -bmi1
Pentium Gold G7400 | Alder Lake | +avx2
Pentium Gold G6400 | Comet Lake | -avx
Pentium G6950 | Westmere | -sse4_1
Pentium(R) Dual-Core  CPU      E5200  @ 2.50GHz | Conroe | +ssse3 -sse4_1
Atom C2750 | Silvermont | +aes -avx
Xeon X5670 | Westmere | +aes -avx
Xeon E5450 | Penryn | -sse4_2
Xeon E5-2620 v2 | Ivy Bridge | +f16c -avx2
e5-2680v4 | Broadwell | +adx
Intel(R) Xeon(R) CPU E5-2620 0 @ 2.00GHz | Sandy Bridge | +avx -f16c
Intel(R) Xeon(R) CPU E31230 @ 3.20GHz | Sandy Bridge | +avx
Intel(R) Xeon(R) CPU E7- 4870  @ 2.40GHz | Westmere | -avx
E5200 | Conroe | -sse4_1
E-2288G | Coffee Lake | +avx2
Platinum 8259CL | Cascade Lake | +avx512_vnni
Xeon 5120 | Conroe | -sse4_1
Xeon Gold 5120 | Skylake-SP | +avx512f
Xeon Gold 6248 | Cascade Lake | +avx512_vnni
Intel(R) Xeon(R) Platinum 8480+ | Sapphire Rapids | +amx_tile
Ryzen 5 3600 | Zen 2 | +avx2
AMD Ryzen 5 3400G with Radeon Vega Graphics | Zen+ | +avx2
Ryzen 7 5700U | Zen 2 | -vaes
Ryzen 7 7730U | Zen 3 | -avx512f
Ryzen 5 7520U | Zen 2 | -vaes
AMD Ryzen 7 PRO 7840U w/ Radeon 780M Graphics | Zen 4 | +avx512f
AMD Ryzen 9 7950X3D 16-Core Processor | Zen 4 | +avx512_bf16
AMD Ryzen Threadripper PRO 5995WX 64-Cores | Zen 3 | -avx512f
EPYC 7742 | Zen 2 | -vaes
AMD FX(tm)-8350 Eight-Core Processor | Piledriver | +fma +xop -avx2
FX-8150 | Bulldozer | +fma4 -fma
A8-6600K | Piledriver | +avx
A8-3850 | K10 | -ssse3
A4-5000 | Jaguar | +avx -fma
Athlon II X4 | K10 | -ssse3
Phenom II | K10 | +popcnt -sse4_1
AMD Phenom(tm) II X6 1090T Processor | K10 | -ssse3
Turion | K8 | +sse3 -popcnt
Opteron 6174 | K10 | -avx
AMD Opteron(TM) Processor 6272 | Bulldozer | +avx
"""


@pytest.mark.parametrize("line", NAMES.strip().splitlines())
def test_name(line):
    name, generation, expected = (cell.strip() for cell in line.split("|"))
    cpu = lookup_cpu(name)
    assert (cpu.arch, cpu.generation) == ("x86_64", generation or None)
    assert [term for term in expected.split() if (term[1:] in cpu.features) != (term[0] == "+")] == []


def test_brand_strings_of_real_cpus_give_their_features():
    recorded = json.loads((Path(__file__).parents[1] / "fixtures/machines/real_cpus.json").read_text())
    truth = {name: set(group["features"].split()) for group in recorded["cpus"] for name in group.get("names", ())}
    assert len(truth) > 300
    assert {name: lookup_cpu(name).features for name in truth} == truth


@pytest.mark.parametrize("name", ["Atom N270", "Core Duo T2500"])
def test_32_bit_parts_are_not_x86_64(name):
    assert lookup_cpu(name).arch == "x86"


@pytest.mark.parametrize(
    "name", ["Core i7", "i5", "Celeron", "Xeon", "Core 2 Duo", "Ryzen 5", "AMD EPYC", "Intel(R) Xeon(R) CPU @ 2.20GHz"]
)
def test_vague_family_says_what_to_add(name):
    with pytest.raises(WillrunError, match="add the model number, as in"):
        lookup_cpu(name)


@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("westmear", "did you mean 'westmere'"),
        ("kvm46", "kvm64"),
        ("Celron N5105", "Celeron N5105"),
        ("", "give an x86 generation"),
        ("i7-99999", "unknown CPU model"),
        ("haswell,-axv2", "unknown CPU feature 'axv2'"),
        ("host", "whatever CPU the host has"),
        pytest.param("9" * 100_000, "too long", id="huge"),
    ],
)
def test_unknown_name(name, message):
    with pytest.raises(WillrunError, match=message):
        lookup_cpu(name)


@settings(derandomize=True, deadline=None)
@given(st.lists(st.sampled_from(NAMES.split()) | st.text(max_size=4), max_size=4).map(" ".join))
def test_any_text_gives_a_cpu_or_one_line(text):
    try:
        assert lookup_cpu(text).features <= X86_FEATURES.keys()
    except WillrunError as error:
        assert "\n" not in str(error)


def all_recipes():
    return sorted({recipe for family in families() for _, recipe in family.rules} | set(generations()))


def test_tables_are_consistent():
    for recipe in all_recipes():
        assert features_of_recipe(recipe, generations()) <= X86_FEATURES.keys()
    for family in families():
        assert lookup_cpu(family.example).march
        for pattern, _ in family.rules:
            re.compile(pattern)
    for model in qemu_models():
        for name in model.brands:
            assert lookup_cpu(name).features == model.features
    for row in generations().values():
        for name in row.aliases:
            assert lookup_cpu(name).features == row.features


def gcc_features(march):
    """What GCC lets code use under a -march; None if this GCC is too old for it."""
    command = [tool("gcc"), f"-march={march}", "-dM", "-E", "-x", "c", "-"]
    done = subprocess.run(command, input="", capture_output=True, text=True)
    if done.returncode:
        return None
    macros = re.findall(r"#define __(\w+)__ 1", done.stdout.replace("LAHF_SAHF", "LAHF"))
    found = {feature_named(macro) for macro in macros} | {"cx16" if "SWAP_16" in done.stdout else None}
    # GCC 12 wrongly lists VP2INTERSECT for Sapphire Rapids.
    return found - {None, "avx512_vp2intersect" if march == "sapphirerapids" else None}


def test_march_asks_for_no_more_than_the_cpu_has():
    if gcc_features("x86-64") is None:
        pytest.skip("this GCC does not target x86-64")
    names = [line.split("|")[0] for line in NAMES.strip().splitlines()]
    names += [row.id for row in generations().values() if row.march] + [model.name for model in qemu_models()]
    cpus = [cpu for cpu in map(lookup_cpu, names) if cpu.arch == "x86_64"]
    allowed = {march: gcc_features(march) for march in {cpu.march for cpu in cpus}}
    assert "avx2" in allowed["haswell"]
    excess = {cpu.name: (allowed[cpu.march] or set()) - cpu.features for cpu in cpus}
    assert {name: features for name, features in excess.items() if features} == {}
    assert lookup_cpu("Pentium G3220").march == "nehalem"


@pytest.mark.parametrize("name", [name for name, row in archspec.cpu.TARGETS.items() if row.family.name == "x86_64"])
def test_archspec_names_have_archspecs_features(name):
    listed = archspec.cpu.TARGETS[name].features & X86_FEATURES.keys()
    assert listed - lookup_cpu(name).features == set()


@pytest.mark.parametrize(
    ("features", "phrase"),
    [
        ("avx", "Sandy Bridge (2011), Bulldozer (2011) or later, except most Pentiums, Celerons and Atoms"),
        ("avx2 fma", "Haswell (2013), Excavator (2015) or later, except most Pentiums, Celerons and Atoms"),
        ("sse4_1", "Penryn (2007), Bulldozer (2011) or later"),
        ("avx512f", "Skylake-SP (2017), Zen 4 (2022) or later, but among Intel's recent CPUs only Xeons"),
        ("xop", "Bulldozer (2011) to Excavator (2015)"),
        ("avx512er", "Knights Landing (2016) only"),
        ("xop avx512f", "no known CPU"),
        ("", "any x86-64 CPU"),
    ],
)
def test_oldest_with(features, phrase):
    assert oldest_with(features.split()) == phrase


def test_levels_and_labels():
    assert [level_of(lookup_cpu(name).features)[-2:] for name in ("k10", "ivybridge", "zen", "zen4")] == [
        "64",
        "v2",
        "v3",
        "v4",
    ]
    assert level_needed([]) == "x86-64"
    assert level_needed(["sse3", "avx"]) == "x86-64-v3"
    assert level_needed(["avx", "aes"]) is None
    assert [feature_label(name) for name in ("sse4_1", "avx512bw", "sve2")] == ["SSE4.1", "AVX-512BW", "SVE2"]


def test_qemu_model_is_plain_where_it_can_be():
    assert qemu_model(lookup_cpu("i5-520M")) == "Westmere"
    assert qemu_model(lookup_cpu("kvm64")) == "kvm64"
    with pytest.raises(WillrunError, match="cannot emulate"):
        qemu_model(Cpu(arch="aarch64", features=frozenset()))

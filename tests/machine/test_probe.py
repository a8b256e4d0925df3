import json
import platform
import re
import subprocess
import sys
from pathlib import Path

import archspec
import pytest

from tests.support.tools import compile_native, tool
from willrun._knowledge.cpus.features import X86_FEATURES, feature_named
from willrun._knowledge.cpus.names import lookup_cpu, qemu_model
from willrun._knowledge.cpus.tables import qemu_models
from willrun._machine.cpu import cpuid
from willrun._machine.cpu.os_lists import cpu_from_cpuinfo, cpu_from_sysctl
from willrun._machine.cpu.probe import probe_cpu
from willrun._machine.os.probe import probe_system
from willrun._model.machine import Cpu

x86_linux = pytest.mark.skipif((sys.platform, platform.machine()) != ("linux", "x86_64"), reason="needs x86-64 Linux")

PROBE = """
import json
from willrun._machine.cpu.probe import probe_cpu
print(json.dumps(vars(probe_cpu()), default=sorted))
"""
# Starting Python under QEMU is slow, so the sweep over all models asks CPUID from C.
DUMP = r"""
#include <cpuid.h>
#include <stdio.h>
int main(void) {
    unsigned leaves[] = {0, 1, 7, 0x40000000, 0x40000100, 0x80000000, 0x80000001, 0x80000002, 0x80000003, 0x80000004};
    unsigned a, b, c, d;
    for (int i = 0; i < 20; i++) {
        __cpuid_count(leaves[i / 2], i % 2, a, b, c, d);
        printf("%u %u %u %u %u %u\n", leaves[i / 2], i % 2, a, b, c, d);
    }
}
"""


def emulate(model, *command):
    """The command's output, and the features that the model has but QEMU cannot emulate."""
    done = subprocess.run([tool("qemu-x86_64", "qemu-user"), "-cpu", model, *command], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    lacking = re.findall(r"requested feature: \S+[.:]E[A-D]X\.(\S+)", done.stderr)
    return done.stdout, {feature_named(name) for name in lacking} - {None}


@pytest.fixture(scope="module")
def features_under(tmp_path_factory):
    program = compile_native(DUMP, tmp_path_factory.mktemp("cpuid") / "dump", shared=False)

    def features(model):
        output, lacking = emulate(model, program)
        rows = [tuple(map(int, line.split())) for line in output.splitlines()]
        answers = {row[:2]: row[2:] for row in rows}
        return cpuid.read_cpu(cpuid.Instructions(lambda *leaf: answers[leaf], lambda: 0xFFFFF)).features | lacking

    return features


@x86_linux
@pytest.mark.parametrize(
    ("model", "generation", "march"),
    [
        ("Opteron_G1", "K8", "x86-64"),
        ("kvm64", None, "nocona"),
        ("Westmere", "Westmere", "westmere"),
        ("Haswell", "Haswell", "haswell"),
        ("SandyBridge,-xsave", "Sandy Bridge", "westmere"),
    ],
)
def test_probe_sees_the_emulated_cpu(model, generation, march):
    output, lacking = emulate(model, sys.executable, "-c", PROBE)
    cpu = json.loads(output)
    assert set(cpu["features"]) == lookup_cpu(model).features - lacking
    assert (cpu["arch"], cpu["generation"], cpu["march"], cpu["hypervisor"]) == ("x86_64", generation, march, "QEMU")


@x86_linux
@pytest.mark.parametrize("model", [row for row in qemu_models() if row.widely_available], ids=lambda row: row.name)
def test_table_agrees_with_qemu(model, features_under):
    assert features_under(model.name) == model.features


@x86_linux
@pytest.mark.parametrize(
    "name",
    ["x86-64", "v2", "v3", "conroe", "bonnell", "k10", "jaguar", "zen4", "alderlake", "Pentium G4560", "kvm64,+avx"],
)
def test_qemu_model_has_exactly_the_features(name, features_under):
    cpu = lookup_cpu(name)
    assert features_under(qemu_model(cpu)) == cpu.features


@x86_linux
def test_fallback_agrees_with_cpuid(monkeypatch):
    direct = probe_cpu()
    monkeypatch.setattr(cpuid, "native_instructions", lambda: None)
    listed = probe_cpu()
    # Linux hides RDSEED and RDRAND from its list on parts with errata.
    assert listed.features ^ direct.features <= {"rdseed", "rdrand"}
    assert (listed.name, listed.generation) == (direct.name, direct.generation)


@x86_linux
def test_cpuid_works_where_written_memory_may_not_be_executed():
    script = """
import ctypes, sys
from willrun._machine.cpu.cpuid import native_instructions, read_cpu
if ctypes.CDLL(None).prctl(65, 1, 0, 0, 0):  # PR_SET_MDWE, on this child alone
    sys.exit(77)
print(read_cpu(native_instructions()).name)
"""
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    if done.returncode == 77:
        pytest.skip("needs Linux 6.3 for PR_SET_MDWE")
    assert done.stdout.strip() == probe_cpu().name, done.stderr


def fake_cpu(state, last_leaf=7, hypervisor=()):
    """A CPU that sets every feature bit."""
    answers = {0: (last_leaf, 0, 0, 0), **dict(hypervisor)}
    return cpuid.read_cpu(cpuid.Instructions(lambda leaf, _: answers.get(leaf, (2**32 - 1,) * 4), lambda: state))


@pytest.mark.parametrize(
    ("state", "usable"),
    [(0x3, ""), (0x7, "fma avx2"), (0xE7, "fma avx2 avx512bw"), (0x600E7, "fma avx2 avx512bw amx_int8")],
)
def test_registers_count_only_if_the_system_saves_them(state, usable):
    assert fake_cpu(state).features & {"fma", "avx2", "avx512bw", "amx_int8"} == set(usable.split())


def test_leaves_beyond_the_last_are_not_read():
    assert fake_cpu(0x7, last_leaf=5).features & {"avx", "avx2"} == {"avx"}


@pytest.mark.parametrize(
    ("first", "second", "privileges", "name"),
    [
        (b"VMwareVMware", b"", 0, "VMware"),
        (b"Microsoft Hv", b"", 0, "Hyper-V"),
        (b"Microsoft Hv", b"KVMKVMKVM", 0, "KVM"),
        (b"Microsoft Hv", b"", 1, None),
        (b"other", b"", 0, "a hypervisor"),
    ],
)
def test_hypervisor(first, second, privileges, name):
    def words(text):
        return (0, *(int.from_bytes(text[at : at + 4], "little") for at in (0, 4, 8)))

    leaves = {0x40000000: words(first), 0x40000100: words(second), 0x40000003: (0, privileges, 0, 0)}
    assert fake_cpu(0x7, hypervisor=leaves).hypervisor == name


RECORDINGS = Path(archspec.__file__).parent / "json" / "tests" / "targets"


@pytest.mark.parametrize(
    "path",
    # The Windows recordings are CPUID dumps, not lists from the operating system.
    [path for path in sorted(RECORDINGS.glob("[!w]*")) if re.search("GenuineIntel|AuthenticAMD", path.read_text())],
    ids=lambda path: path.name,
)
def test_archspecs_recordings_of_real_machines(path):
    read = cpu_from_sysctl if path.name.startswith("darwin") else cpu_from_cpuinfo
    cpu = read(path.read_text(), "x86_64")
    assert {"sse2", "sse3"} <= cpu.features <= lookup_cpu(cpu.name).features


def test_other_architectures_keep_the_systems_names():
    text = "processor : 0\nFeatures : fp asimd sve\n\nprocessor : 1\nFeatures : fp asimd\n"
    assert cpu_from_cpuinfo(text, "aarch64") == Cpu(arch="aarch64", features=frozenset({"fp", "asimd"}))
    assert cpu_from_cpuinfo("flags : fpu " + " ".join(X86_FEATURES), "aarch64") == Cpu(arch="aarch64")
    assert cpu_from_cpuinfo("", "x86_64") == Cpu(arch="x86_64")


@pytest.mark.skipif(sys.platform != "linux", reason="needs Linux")
def test_system():
    shell = subprocess.run(["sh", "-c", '. /etc/os-release; echo "$ID"'], capture_output=True, text=True)
    assert (probe_system().os, probe_system().distribution) == ("linux", shell.stdout.strip() or None)

"""ARM CPUs by name, the advice about them, and what operating systems say of them."""

import archspec.cpu
import pytest

from tests.support.cli import willrun
from willrun._knowledge.cpus.arm import ARM_FEATURES, arm_rows
from willrun._knowledge.cpus.names import lookup_cpu, oldest_with
from willrun._machine.cpu.os_lists import cores_listed, cpu_from_sysctl
from willrun._model.errors import WillrunError


@pytest.mark.parametrize(
    ("text", "name", "march"),
    [
        ("Raspberry Pi 4 Model B Rev 1.4", "Raspberry Pi 4", "armv8-a+crc"),
        ("raspberry-pi-400", "Raspberry Pi 4", "armv8-a+crc"),
        ("Raspberry Pi 3B+", "Raspberry Pi 3", "armv8-a+crc"),
        ("pi zero 2 w", "Raspberry Pi Zero 2", "armv8-a+crc"),
        ("rpi5", "Raspberry Pi 5", "armv8.2-a+crypto+fp16+dotprod+rcpc"),
        ("ARM Cortex-A53", "Cortex-A53", "armv8-a+crc+crypto"),
        ("NVIDIA Jetson Nano Developer Kit", "Jetson Nano", "armv8-a+crc+crypto"),
        ("Jetson Xavier NX", "Jetson Xavier", "armv8.2-a+crypto+fp16"),
        ("Jetson Orin Nano", "Jetson Orin", "armv8.2-a+crypto+fp16+dotprod+rcpc"),
        ("AWS Graviton2", "Graviton 2", "armv8.2-a+crypto+fp16+dotprod+rcpc"),
        ("Ampere Altra Max", "Ampere Altra", "armv8.2-a+crypto+fp16+dotprod+rcpc"),
        ("Apple M2 Pro", "Apple M2", "armv8.6-a+aes+sha2+fp16+fp16fml+sha3"),
        ("armv8.0-a", "ARMv8.0-A", "armv8-a"),
        ("arm64", "ARMv8.0-A", "armv8-a"),
        ("ARMv9", "ARMv9.0-A", "armv9-a"),
        ("armv8-a+crc+lse", "armv8-a+crc+lse", "armv8-a+crc+lse"),
        ("cortex-a72,-crypto", "cortex-a72,-crypto", "armv8-a+crc"),
        ("a64fx,sve=off", "a64fx,sve=off", "armv8.2-a+crypto+fp16"),
    ],
)
def test_names(text, name, march):
    cpu = lookup_cpu(text)
    assert (cpu.arch, cpu.name, cpu.march) == ("aarch64", name, march)


def test_every_row_is_found_by_its_id_and_its_label():
    for row in arm_rows().values():
        assert lookup_cpu(row.id).name == lookup_cpu(row.label).name == row.label


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("Raspberry Pi", "name one"),
        ("Raspberry Pi 2", "32-bit"),
        ("neoverse-n11", "did you mean 'neoverse-n1'"),
        ("m1,+avx", "unknown CPU feature 'avx'"),
    ],
)
def test_bad_names(text, message):
    with pytest.raises(WillrunError, match=message):
        lookup_cpu(text)


@pytest.mark.parametrize("name", ["cortex_a72", "thunderx2", "neoverse_n1", "neoverse_v1", "neoverse_v2", "m1", "m2"])
def test_features_are_archspecs(name):
    # archspec leaves out what the kernels of some clouds hide.
    hidden = {"paca", "sm3", "sm4"}
    listed = set(archspec.cpu.TARGETS[name].features).intersection(ARM_FEATURES)
    assert lookup_cpu(name).features - hidden == listed - hidden


def test_advice():
    assert oldest_with(["atomics"]) == (
        "ARMv8.1-A or later, such as Raspberry Pi 5, Jetson Xavier, Graviton 2 or Apple M1"
    )
    assert oldest_with(["sve"]) == "Jetson Thor or Graviton 3"
    assert oldest_with(["aes"], "aarch64").startswith("Raspberry Pi 5, Jetson Nano")


def test_machine_text():
    text = " ".join(willrun("machine", "--cpu", "graviton2").stdout.split())
    assert "Graviton 2 (Neoverse N1, aarch64)" in text
    assert "LSE atomics" in text
    assert "AES-NI" not in text


def test_apple_silicon():
    listed = "machdep.cpu.brand_string: Apple M2\nhw.optional.neon: 1\nhw.optional.arm.FEAT_SME: 0\n"
    assert cpu_from_sysctl(listed, "aarch64").features == lookup_cpu("m1").features
    listed += "hw.optional.arm.FEAT_BF16: 1\nhw.optional.arm.FEAT_I8MM: 1\n"
    assert cpu_from_sysctl(listed, "aarch64").features == lookup_cpu("m2").features
    assert cpu_from_sysctl("", "aarch64").features is None


def test_cores_in_cpuinfo():
    core = "CPU implementer\t: 0x41\nCPU architecture: 8\nCPU variant\t: 0x2\nCPU part\t: {}\n\n"
    assert cores_listed("".join(map(core.format, ["0xd05", "0xd05", "0xd0b"]))) == "Cortex-A55 and Cortex-A76"
    assert cores_listed("model name : Intel Xeon\n") is None

"""Which file names count as builds of one library, for the import walk and for files that no import loads."""

import pytest

from willrun._knowledge.variants import are_variants, has_baseline_build, is_variant, variant_groups

FOR_A_CPU = """
    avx2 AVX512 avx512_spr avx512vbmi2 avx10_2 sse4_2 sse42 ssse3 x86-64-v3 sandybridge icelake piledriver zen4 mc3
    armv8.2_1 neon sve2 dotprod i8mm
""".split()  # noqa: SIM905
FOR_A_GPU = ["cuda121", "cuda118_nocublaslt", "rocm62", "xpu"]
FOR_THE_OLDEST_CPU = ["sse", "sse2", "noavx", "no_avx2"]
GENERIC = ["generic", "compat", "fallback", "portable", "polyfill", "scalar", "nosimd", "def", "x64", "cpu"]


@pytest.mark.parametrize("word", [*FOR_A_CPU, *FOR_A_GPU, *FOR_THE_OLDEST_CPU, *GENERIC])
@pytest.mark.parametrize("pattern", ["/p/libk_{}.so", "/p/libk-{}.so", "/p/{}/libk.so"])
def test_a_word_means_the_same_to_every_question(word, pattern):
    path = pattern.format(word)
    builds = (path, pattern.format("haswell"), "/p/libk.so")
    assert variant_groups([*builds, "/p/libother.so"]) == dict.fromkeys(builds, builds)
    assert are_variants(builds)
    assert is_variant(path) == (word in FOR_A_CPU + FOR_THE_OLDEST_CPU)
    assert has_baseline_build(builds[:2]) == (word in FOR_THE_OLDEST_CPU + GENERIC)


@pytest.mark.parametrize(
    "paths",
    [("k_avx2_gemm.so", "k_avx2_conv.so"), ("libneon.so", "lib.so"), ("p/cpu.so", "p.so"), ("cu2qu.so", "qu.so")],
)
def test_different_libraries_are_not_grouped(paths):
    assert not are_variants(paths)
    assert not variant_groups(paths)


def test_a_word_in_a_shared_folder_does_not_hide_the_baseline_build():
    assert has_baseline_build(["/envs/cuda12/libk.so", "/envs/cuda12/libk_avx2.so"])

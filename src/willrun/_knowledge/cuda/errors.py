"""The numbers of CUDA's errors, as the symptoms of `data/signatures`.

Source: `cudaGetErrorName` in libcudart 10.0, 10.1, 11.8, 12.9 and 13.5. The runtime's numbers changed in 10.1, to those
of the driver's interface.
"""

_RENUMBERED = (10, 1)
_ALWAYS = {2: "out-of-memory", 35: "driver-insufficient"}
_BEFORE = {8: "no-kernel", 30: "cuda-unknown", 38: "no-device", 47: "bad-image", 48: "no-kernel", 78: "ptx-failed"}
_SINCE = {
    34: "driver-stub",
    36: "driver-old",
    98: "no-kernel",
    100: "no-device",
    200: "bad-image",
    209: "no-kernel",
    218: "ptx-failed",
    221: "driver-down",
    222: "ptx-too-new",
    802: "fabric-down",
    803: "driver-mismatch",
    804: "driver-compat",
    999: "cuda-unknown",
}


def symptom_of_error(number: int, runtime: tuple[int, ...]) -> str | None:
    """Small numbers were reused, so they count only under a runtime that may have given them."""
    if number in _BEFORE:
        return _BEFORE[number] if runtime < _RENUMBERED else None
    if number < 100 and runtime and runtime < _RENUMBERED:
        return _ALWAYS.get(number)
    return _ALWAYS.get(number) or _SINCE.get(number)

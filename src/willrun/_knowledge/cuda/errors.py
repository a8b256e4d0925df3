"""The numbers of CUDA's errors, as the symptoms of `data/signatures`.

Source: `cudaGetErrorName` in libcudart 10.0, 10.1, 11.8, 12.9 and 13.5. The runtime's numbers changed in 10.1, to those
of the driver's interface.
"""

_RENUMBERED_IN = (10, 1)
_UNCHANGED = {2: "out-of-memory", 35: "driver-insufficient"}
_OLD = {8: "no-kernel", 30: "cuda-unknown", 38: "no-device", 47: "bad-image", 48: "no-kernel", 78: "ptx-failed"}
_NEW = {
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
    """The symptom for an error number. Small numbers were reused, so the runtime's version decides their meaning."""
    if number in _OLD:
        return _OLD[number] if runtime < _RENUMBERED_IN else None
    if number < 100 and runtime and runtime < _RENUMBERED_IN:
        return _UNCHANGED.get(number)
    return _UNCHANGED.get(number) or _NEW.get(number)

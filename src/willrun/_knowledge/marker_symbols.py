"""Symbols that show which release's headers a file was compiled with.

They prove no mismatch, and only name the release once the files have shown one.

Source: the exports of OpenCV 3.1, 3.4.9, 4.2, 4.6, 4.13 and 5.0 (December 2026). The 2.x rows are from public copies
of its source, as no 2.4 binary was at hand.
"""

from collections.abc import Iterable

_MARKERS = (
    ("_ZTVN2cv11_InputArrayE", "vtable for cv::_InputArray", "OpenCV 2"),
    ("_ZN2cv11_InputArrayC1ERKNS_3MatE", "cv::_InputArray::_InputArray(cv::Mat const&)", "OpenCV 2"),
    ("_ZN2cv12_OutputArrayC1ERNS_3MatE", "cv::_OutputArray::_OutputArray(cv::Mat&)", "OpenCV 2"),
    ("_ZN2cv5randuERKNS_12_OutputArrayE", "cv::randu(cv::_OutputArray const&", "OpenCV 2"),
    ("_ZN2cv6String8allocate", "cv::String::allocate", "OpenCV 3"),
    ("_ZN2cv6String10deallocate", "cv::String::deallocate", "OpenCV 3"),
    ("_ZN2cv6imreadERKNS_6StringE", "cv::imread(cv::String const&", "OpenCV 3"),
)
# Functions that return a std::string. A name omits the result, so only the lack of an `[abi:cxx11]` tag shows the ABI.
# From general knowledge of glog, TensorFlow and protobuf.
_RETURN_STRINGS = (
    "::NewString()",
    "::DebugString()",
    "::GetTypeName()",
    "::InitializationErrorString()",
    "::empty_string_",
)


def release_marked_by(symbols: Iterable[str]) -> str | None:
    """The release, such as `OpenCV 2`, that alone has one of the symbols."""
    return next((release for symbol in symbols for start, _, release in _MARKERS if symbol.startswith(start)), None)


def release_named_by(names: Iterable[str]) -> str | None:
    """The release that alone has one of these demangled names, as a linker prints them."""
    return next((release for name in names for _, start, release in _MARKERS if name.startswith(start)), None)


def needs_string_abi(name: str) -> bool:
    """Whether a demangled name is that of a function that is known to return a `std::string`."""
    return name.removesuffix(" const").endswith(_RETURN_STRINGS)

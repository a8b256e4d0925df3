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
# The projects that own well-known namespaces. From general knowledge.
_PROJECTS = {
    "cv": "OpenCV", "at": "PyTorch", "c10": "PyTorch", "c10d": "PyTorch", "torch": "PyTorch", "caffe2": "PyTorch",
    "tensorflow": "TensorFlow", "tsl": "TensorFlow", "google": "protobuf, glog or gflags", "boost": "Boost",
    "absl": "Abseil", "arrow": "Arrow", "leveldb": "LevelDB", "H5": "HDF5", "nvinfer1": "TensorRT", "tbb": "oneTBB",
    "fst": "OpenFst", "caffe": "Caffe", "YAML": "yaml-cpp", "gflags": "gflags",
}  # fmt: skip


def release_marked_by(names: Iterable[str]) -> str | None:
    """The release, such as `OpenCV 2`, that alone has one of the symbols. They may be mangled or not."""
    return next((release for name in names for *starts, release in _MARKERS if name.startswith(tuple(starts))), None)


def needs_string_abi(name: str) -> bool:
    """Whether a demangled name is that of a function which is known to return a `std::string`."""
    return name.removesuffix(" const").endswith(_RETURN_STRINGS)


def project_of(namespace: str) -> str | None:
    """The project that owns a C++ namespace."""
    return _PROJECTS.get(namespace)

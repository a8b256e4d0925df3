"""The parts of a symbol's name, by the Itanium C++ ABI's mangling."""

import re
from typing import NamedTuple

from willrun._binary.demangle import demangle
from willrun._binary.reader import decode

# Tables, guards and thunks, then the start of a nested name and the qualifiers of a method.
_PREFIX = re.compile(rb"_Z(?:T[VTISHW]|GV|Thn?\d+_|Tvn?\d+_n?\d+_)?(?:N[rVK]*[RO]?)?")
_NESTED = re.compile(rb"_Z(?:T[VTISHW]|GV|Thn?\d+_|Tvn?\d+_n?\d+_)?N")
_LENGTH = re.compile(rb"\d{1,4}")
_STANDARD = re.compile(rb"S[tsabiod]")
_SPECIAL = re.compile(rb"[CD](?=\d)|[a-z][a-zA-Z]")
_C_PREFIX = re.compile(rb"_*(?:[A-Za-z][A-Za-z0-9]+_|[a-z]{2,}(?=[A-Z])|[A-Z]{2,}?(?=[A-Z][a-z]))")
_STRING_TAG = b"B5cxx11"
_STRING = re.compile(r"std::basic_string<char,std::char_traits<char>,std::allocator<char>>")
_STREAM = re.compile(r"std::basic_(i|o|io)stream<char,std::char_traits<char>>")
_TEMPLATE = re.compile(r"<[^<>]*>")
_OPERATOR = re.compile(r"\boperator\s*(?:\(\)|[^\w\s(]+)")
_RUNTIME_ROOTS = (b"S", b"9__gnu_cxx", b"10__cxxabiv1", b"11__gnu_debug")


class ParsedName(NamedTuple):
    """A symbol's qualified name, split into its parts."""

    parts: tuple[bytes, ...]
    """Namespaces, classes and the name itself, still mangled, up to the first template argument."""
    templated: bool = False
    operator: bool = False

    @property
    def root(self) -> bytes:
        return self.parts[0] if self.parts else b""

    @property
    def standard(self) -> bool:
        """Whether it belongs to the C++ library, pieces of which every C++ file exports."""
        return self.root.startswith(_RUNTIME_ROOTS)


def is_mangled(symbol: bytes) -> bool:
    """Whether a symbol is a C++ name."""
    return symbol.startswith(b"_Z")


def sort_key(symbol: bytes) -> bytes:
    """A spelling in which everything that belongs to a namespace, class or function starts alike."""
    prefix = _PREFIX.match(symbol)
    return symbol[prefix.end() :].replace(_STRING_TAG, b"") if prefix else symbol


def parse(symbol: bytes) -> ParsedName:
    """Split a symbol into its parts. A C name is one part, spelled as C++ would mangle it."""
    if not is_mangled(symbol):
        return ParsedName((b"%d%s" % (len(symbol), symbol),))
    text, nested = sort_key(symbol), _NESTED.match(symbol) is not None
    parts: list[bytes] = []
    at = 0
    while nested or not parts or parts == [b"St"]:
        if length := _LENGTH.match(text, at):
            end = length.end() + int(length[0])
        elif not parts and _STANDARD.match(text):
            end = 2
        elif special := _SPECIAL.match(text, at):
            return ParsedName((*parts, special[0]), text[at + 2 : at + 3] == b"I", operator=len(special[0]) == 2)
        else:
            break
        parts.append(text[at:end])
        at = end
    return ParsedName(tuple(parts), text[at : at + 1] == b"I")


def c_prefix(symbol: bytes) -> bytes:
    """The prefix of a C name, such as `png_` of `png_read_info` or `cublas` of `cublasCreate_v2`. May be empty."""
    found = _C_PREFIX.match(symbol)
    return found[0] if found else b""


def readable(symbol: bytes) -> str:
    """The demangled form of a symbol."""
    return demangle(decode(symbol))


def without_string_abi(text: str) -> str:
    """A demangled name as it would be under either `std::string` of libstdc++, or that of libc++."""
    text = re.sub(r"(?<=std::)(?:__cxx11|__1)::|(?<=filesystem::)__cxx11::|\[abi:cxx11\]|\s", "", text)
    return _STREAM.sub(r"std::\1stream", _STRING.sub("std::string", text))


def bare_name(text: str) -> str:
    """A demangled function without its return type, template arguments and parameters."""
    text = _OPERATOR.sub(lambda found: "operator" + found[0].encode().hex(), text.replace("[abi:cxx11]", ""))
    count = 1
    while count:
        text, count = _TEMPLATE.subn("", text)
    head, parenthesis, _ = text.partition("(")
    return head.rpartition(" ")[2] if parenthesis else head

"""The functions that a Python extension registers, found from its module definition."""

from typing import NamedTuple

from willrun._binary.isa.program import Program

# Where `m_name` lies in a 64-bit PyModuleDef: in ordinary builds, and in free-threaded ones.
_NAME_OFFSETS = (40, 56)
_METHODS, _SLOTS = 24, 32
_CREATE, _EXEC = 1, 2
_MAX_ENTRIES = 512


class ModuleCode(NamedTuple):
    on_import: list[int]
    methods: dict[int, str]
    """With their names in Python, which a stripped file keeps."""


def module_code(program: Program) -> ModuleCode:
    code = program.code
    found = ModuleCode([entry for entry in code.module_entries() if code.is_code(entry)], {})

    def address(at: int) -> int:
        value = code.pointer(at)
        return value if isinstance(value, int) else 0

    def is_name(at: int) -> bool:
        name = code.read(at, 128).partition(b"\0")[0] if at else b""
        return name.isascii() and name.decode().replace(".", "_").isidentifier()

    for entry in list(found.on_import):
        taken = program.decoder.addresses(program.body(entry, 2048), entry)[:32]
        names = (start + offset for at in taken for start in (at, address(at)) if start for offset in _NAME_OFFSETS)
        for name in names:
            size = int.from_bytes(code.read(name + 16, 8), "little", signed=True)
            if not (-1 <= size < 1 << 20 and is_name(address(name))):
                continue
            slots, methods = address(name + _SLOTS), address(name + _METHODS)
            for row in range(slots, slots + 16 * 16, 16) if slots else ():
                kind = int.from_bytes(code.read(row, 4), "little")
                if not kind:
                    break
                if kind in (_CREATE, _EXEC) and code.is_code(function := address(row + 8)):
                    found.on_import.append(function)
            for row in range(methods, methods + 32 * _MAX_ENTRIES, 32) if methods else ():
                if not (is_name(address(row)) and code.is_code(function := address(row + 8))):
                    break
                found.methods[function] = code.read(address(row), 128).partition(b"\0")[0].decode()
    return found

"""The functions that a Python extension registers, found from its module definition."""

from typing import NamedTuple

from willrun._binary.isa import thresholds
from willrun._binary.isa.program import Program

# Where `m_name` lies in a 64-bit PyModuleDef: in ordinary builds, and in free-threaded ones.
_NAME_OFFSETS = (40, 56)
_METHODS, _SLOTS = 24, 32
_CREATE, _EXEC = 1, 2


class ModuleCode(NamedTuple):
    """The functions of a Python extension that run on import, and those that it offers as methods."""

    on_import: list[int]
    methods: dict[int, str]
    """By address, with their names in Python, which a stripped file keeps."""


def module_code(program: Program) -> ModuleCode:
    """Find each PyModuleDef among the addresses that the init functions take, and read its slots and methods."""
    code = program.code
    found = ModuleCode([entry for entry in code.module_entries() if code.is_code(entry)], {})

    def pointee(at: int) -> int:
        value = code.pointer(at)
        return value if isinstance(value, int) else 0

    def name_at(field: int) -> str | None:
        at = pointee(field)
        name = code.read(at, thresholds.MAX_MODULE_NAME).partition(b"\0")[0] if at else b""
        return name.decode() if name.isascii() and name.decode().replace(".", "_").isidentifier() else None

    def rows(field: int, size: int, max_rows: int) -> range:
        table = pointee(field)
        return range(table, table + size * max_rows, size) if table else range(0)

    for entry in list(found.on_import):
        taken = program.decoder.addresses(program.body(entry, thresholds.FUNCTION_HEAD), entry)
        starts = (start for at in taken[: thresholds.MAX_MODULE_CANDIDATES] for start in (at, pointee(at)) if start)
        for name_field in (start + offset for start in starts for offset in _NAME_OFFSETS):
            state_size = int.from_bytes(code.read(name_field + 16, 8), "little", signed=True)
            if not (-1 <= state_size < thresholds.MAX_MODULE_STATE and name_at(name_field)):
                continue
            for row in rows(name_field + _SLOTS, 16, thresholds.MAX_MODULE_SLOTS):
                kind = int.from_bytes(code.read(row, 4), "little")
                if not kind:
                    break
                if kind in (_CREATE, _EXEC) and code.is_code(function := pointee(row + 8)):
                    found.on_import.append(function)
            for row in rows(name_field + _METHODS, 32, thresholds.MAX_MODULE_METHODS):
                name = name_at(row)
                if not name or not code.is_code(function := pointee(row + 8)):
                    break
                found.methods[function] = name
    return found

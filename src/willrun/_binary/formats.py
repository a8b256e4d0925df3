"""Recognizes native files by their content."""

from willrun._binary import magic
from willrun._binary.elf import ElfImage
from willrun._binary.image import Image
from willrun._binary.macho import MachImage
from willrun._binary.pe import PeImage
from willrun._binary.reader import Reader
from willrun._model.errors import TruncatedError
from willrun._model.needs import Header
from willrun._tree import Blob

MAX_BINARY = 16 << 30
"""The largest file that is read. Some searches pass through a whole file, and a sparse one can claim terabytes."""


def open_image(blob: Blob, arch: str | None = None) -> Image:
    """Read a file's header, or raise DamagedError. `arch` chooses among the slices of a universal file."""
    reader = Reader(blob)
    reader.limit(reader.size, MAX_BINARY, "bytes")
    head = reader.at_most(0, 8)
    if head.startswith(magic.ELF):
        return ElfImage(reader)
    if head in magic.ARCHIVES:
        return Image(reader, Header(format="archive", kind="archive", archs=(), os="linux"))
    if head.startswith(magic.MACH_O) or magic.is_universal(head):
        return MachImage(reader, arch)
    if head.startswith(magic.DOS):
        return PeImage(reader)
    if head and magic.ELF.startswith(head):
        raise TruncatedError(blob.path, f"cut short: it has {len(head)} bytes")
    raise reader.damaged(_describe_other(reader))


def _describe_other(reader: Reader) -> str:
    start = reader.at_most(0, 256)
    if not start:
        return "the file is empty"
    if start.startswith(b"version https://git-lfs"):
        return "it is a Git LFS pointer, not the library itself"
    if not start.strip(b"\0"):
        return "it starts with zeros where its header should be"
    return "it is text, not a binary" if b"\0" not in start and start.isascii() else "it is not a library or program"

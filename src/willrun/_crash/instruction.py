"""Decodes the instruction that a process died on, and names its function, file and package."""

import signal
from contextlib import closing, suppress
from dataclasses import replace

from willrun._binary.cpu import decoder_for
from willrun._binary.demangle import function_name
from willrun._binary.elf import ElfImage
from willrun._binary.store import NativeFile, Store
from willrun._model.crashes import Crash, Death, Frame
from willrun._model.errors import WillrunError
from willrun._model.usage import FileRef
from willrun._target.local import open_targets
from willrun._target.records import Records
from willrun._tree import HostTree

_DELIBERATE = ("ud0", "ud1", "ud2", "udf", "brk", "int3", "hlt")


def examine(death: Death, stack: tuple[Frame, ...] = ()) -> Crash:
    """Add to a death its instruction, function and owning package, as far as the files on disk show them."""
    crash, code = Crash(death=death, stack=stack), death.code
    with closing(Store(HostTree())) as store:
        file = store.find(death.file) if death.file else None
        if file is not None and death.offset is not None:
            with suppress(WillrunError):
                code = code or file.image.reader.at_most(death.offset, 16)
                crash = replace(crash, function=_function(file, death.offset))
    decoder = decoder_for(death.arch) if code else None
    if decoder and (instructions := decoder.instructions(code, 0)):
        instruction = instructions[0]
        text = "".join(decoder.text(code[: instruction.size], 0))
        features = tuple(decoder.names(instruction.features)) if death.signal == signal.SIGILL else ()
        crash = replace(crash, instruction=text, features=features, trap=text.startswith(_DELIBERATE))
    return replace(crash, ref=_ref(death.file) if death.file else None)


def _function(file: NativeFile, offset: int) -> str | None:
    image = file.image
    code = image.code()
    if code is None or not isinstance(image, ElfImage):
        return None
    for segment in image.file.loads:
        inside = offset - segment.offset
        if 0 <= inside < segment.size and (extent := code.extent(segment.address + inside)):
            name = code.names([extent[0]]).get(extent[0])
            return function_name(name) if name else None
    return None


def _ref(path: str) -> FileRef:
    try:
        (target,) = open_targets([path], python=None, root=None, variables={})
    except (WillrunError, ValueError):
        return FileRef(path, path)
    with closing(target.tree):
        records = Records(target)
        return FileRef(path, records.display(path), records.owner(path))

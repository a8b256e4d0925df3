"""What the targets for native files share."""

import atexit
import shutil
import tempfile
from collections.abc import Callable
from pathlib import Path

from fuzz.binaries import MODULE
from willrun._binary.cpu import cpu_needs
from willrun._binary.demangle import function_name
from willrun._binary.formats import open_image
from willrun._binary.gpu import gpu_needs
from willrun._binary.image import Code, Image
from willrun._model.errors import WillrunError
from willrun._tree import BytesBlob

_FUNCTIONS = 32


def image_of(data: bytes, arch: str | None = None) -> Image:
    return open_image(BytesBlob(f"/{MODULE}.so", data), arch)


def lasting_folder() -> Path:
    """A folder that goes when the process ends."""
    folder = Path(tempfile.mkdtemp(prefix="willrun-fuzz-")).resolve()
    atexit.register(shutil.rmtree, folder, ignore_errors=True)
    return folder


def each(*steps: Callable[[], object]) -> None:
    """Take every step, even after one was refused, as the engine does. The last refusal is then raised."""
    refusal = None
    for step in steps:
        try:
            step()
        except WillrunError as error:
            refusal = error
    if refusal:
        raise refusal


def read_container(image: Image) -> None:
    """Ask all that every format offers."""
    each(image.linkage, image.sections, image.is_extension, lambda: gpu_needs(image), lambda: _read_code(image.code()))


def analyse(image: Image) -> None:
    each(lambda: read_container(image), lambda: cpu_needs(image))


def _read_code(code: Code | None) -> None:
    if code is None:
        return

    def functions() -> None:
        starts = [code.function(index) for index in range(min(code.function_count(), _FUNCTIONS))]
        for start in starts:
            code.extent(start + 1)
            code.pointer(start)
        for name in code.names(starts).values():
            function_name(name)

    each(
        functions,
        code.initializers,
        code.module_entries,
        code.interface,
        code.has_resolvers,
        code.declared,
        lambda: set(code.imports()),
        lambda: set(code.unversioned_imports()),
    )

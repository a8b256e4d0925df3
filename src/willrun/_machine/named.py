"""The flags that name a system, for `check` and `explain` alike."""

from willrun._model.machine import System
from willrun._model.options import Options


def named_system(system: System, options: Options) -> System:
    if options.os is not None:
        from willrun._machine.os.names import with_os

        system = with_os(system, options.os)
    if options.glibc is not None:
        from willrun._machine.os.linux import with_glibc

        system = with_glibc(system, options.glibc)
    return system

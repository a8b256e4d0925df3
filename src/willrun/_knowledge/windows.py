"""The DLLs that Windows has, and those that must be installed. From general knowledge (December 2026)."""

import re

_SYSTEM = frozenset(
    """advapi32 authz avicap32 avifil32 avrt bcrypt bcryptprimitives bthprops cabinet cfgmgr32 combase comctl32 comdlg32
    credui crypt32 cryptbase cryptui d2d1 d3d9 d3d10 d3d11 d3d12 d3dcompiler_47 dbgeng dbghelp dcomp ddraw dhcpcsvc
    dinput8 directml dnsapi dsound dwmapi dwrite dxcore dxgi dxva2 evr fwpuclnt gdi32 gdiplus glu32 hid httpapi icu
    imagehlp imm32 iphlpapi kernel32 kernelbase ksuser ktmw32 mf mfplat mfreadwrite mmdevapi mpr msacm32 mscms mscoree
    msi msimg32 msvcp_win msvcrt msvfw32 mswsock ncrypt netapi32 normaliz ntdll odbc32 odbccp32 ole32 oleacc oleaut32
    opengl32 pdh powrprof propsys psapi rpcrt4 rstrtmgr sechost secur32 setupapi shcore shell32 shfolder shlwapi sspicli
    synchronization ucrtbase uiautomationcore urlmon user32 userenv usp10 uxtheme version wevtapi windowscodecs winhttp
    wininet winmm winscard winspool wintrust winusb wlanapi wldap32 ws2_32 wsock32 wtsapi32 xinput1_4 xinput9_1_0
    xmllite""".split()  # noqa: SIM905 - a list of words reads better than a column of strings
)
_RUNTIME = re.compile(r"(?:msvc[pr]|vcruntime|vcomp|concrt|vccorlib|vcamp|mfc)(\d{2,3})u?(?:_\w+)?\.dll")
_YEARS = {"90": "2008", "100": "2010", "110": "2012", "120": "2013", "140": "2015 or later"}


def is_system_dll(name: str) -> bool:
    """Whether every Windows installation has a DLL."""
    name = name.lower()
    return name.startswith(("api-ms-win-", "ext-ms-win-")) or name.rpartition(".")[0] in _SYSTEM


def visual_runtime(name: str) -> str | None:
    """The Visual C++ release whose redistributable has a DLL."""
    found = _RUNTIME.fullmatch(name.lower())
    return _YEARS.get(found[1]) if found else None


def ships_with_python(name: str, python: tuple[int, ...] | None) -> bool:
    """Whether python.org's installers have a DLL: vcruntime140 since 3.5, and vcruntime140_1 since 3.8."""
    return name.lower() == "vcruntime140.dll" or (name.lower() == "vcruntime140_1.dll" and (python or (3, 8)) >= (3, 8))

"""What the import walk cannot read from source files.

The lists of module names are from general knowledge of CPython 2.7 to 3.13.
"""

BUILT_IN_MODULES = frozenset(
    """
    __main__ _abc _ast _codecs _collections _functools _imp _io _locale _operator _signal _sre _stat _string _thread
    _warnings _weakref array atexit binascii cmath errno faulthandler fcntl gc grp itertools marshal math os posix pwd
    select sys time unicodedata zipimport zlib builtins
    """.split()  # noqa: SIM905
)
"""Modules that an interpreter may hold without a file in its standard library."""

WINDOWS_MODULES = frozenset({"_overlapped", "_winapi", "_winreg", "msilib", "msvcrt", "nt", "winreg", "winsound"})

PYTHON2_MODULES = frozenset(
    """
    BaseHTTPServer CGIHTTPServer ConfigParser Cookie HTMLParser Queue SimpleHTTPServer SimpleXMLRPCServer SocketServer
    StringIO Tkinter UserDict UserList UserString __builtin__ _winreg anydbm cPickle cStringIO commands cookielib
    copy_reg dummy_thread exceptions future_builtins htmlentitydefs httplib md5 mimetools new repr robotparser sets sha
    thread urllib2 urlparse xmlrpclib
    """.split()  # noqa: SIM905
)

FORMER_STDLIB = PYTHON2_MODULES | frozenset(
    """
    _dummy_thread aifc annotationlib asynchat asyncore audioop binhex cgi cgitb chunk compression crypt distutils
    dummy_threading formatter imghdr imp lib2to3 macpath mailcap nis nntplib ossaudiodev parser pipes smtpd sndhdr spwd
    sunau symbol telnetlib uu xdrlib __main__
    """.split()  # noqa: SIM905
)
"""Names that belong to the standard library of some Python, but perhaps not of the one that runs willrun."""

CIMPORTED_PACKAGES = ("scipy", "pyarrow")
"""Packages whose extensions are cimported by those of other packages. From general knowledge."""

VITAL_LIBRARIES = {
    # It discards the loader's error, then fails with "operator torchvision::nms does not exist".
    # From the source of torchvision 0.29.1, read in December 2026.
    "torchvision": ("_C", "_C_stable"),
}
"""Libraries, by package and file stem, whose failure a handler swallows although the import cannot go on."""

BRIDGE_SYMBOLS = {"aoti_torch_": "torch"}
"""Symbols that an optional extension takes from a package which the program has imported. From cuda-core 1.3."""

HOOK_MODULES = ("clr", "jpype.imports")
"""Modules after whose import the namespaces of .NET or Java can be imported. From general knowledge."""

QT_PLUGIN = "libqxcb.so"
"""The platform plugin that Qt opens, from a `platforms` folder, once a program makes its first window on X11."""

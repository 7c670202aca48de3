"""The desktop systems that zig builds shared libraries for.

Left to itself, zig first compiles a C runtime for the system, and again for each set of flags. For Windows
that takes over a minute. These libraries need only a few functions that every system already has, so they
are linked to the system's own, with none of zig's.
"""

import platform
import struct
import sys
from dataclasses import dataclass


@dataclass(frozen=True)
class Desktop:
    title: str
    zig_target: str
    headers: tuple[str, ...]
    """The folders of zig's lib/libc/include that declare the C library. Zig finds those of macOS itself."""


def _linux(processor: str) -> Desktop:
    # The headers are musl's, since they ask only for standard names, which glibc has too.
    return Desktop("Linux", f"{processor}-linux-gnu", (f"{processor}-linux-musl", "generic-musl"))


WINDOWS = Desktop("Windows", "x86_64-windows-gnu", ("any-windows-any",))
LINUX = _linux(platform.machine() if sys.platform == "linux" else "x86_64")
MACOS_INTEL = Desktop("macOS", "x86_64-macos.11.0", ())
MACOS_ARM = Desktop("macOS", "aarch64-macos.11.0", ())

LIBRARY_SUFFIX = ".dll" if sys.platform == "win32" else ".so"
"""Of a library for this computer. Only Windows minds."""

_REAL_FUNCTIONS = """
    acos asin atan atan2 cbrt ceil copysign cos cosh erf exp exp2 expm1 floor fma fmax fmin fmod log log10
    log1p log2 lrint lround nearbyint nextafter pow rint round sin sinh sqrt tan tanh trunc
"""
_OTHER_FUNCTIONS = """
    abort calloc fabs free frexp ldexp malloc memchr memcmp memcpy memmove memset qsort realloc strcmp strlen
"""

WINDOWS_IMPORTS = (
    *_REAL_FUNCTIONS.split(),
    *(f"{name}f" for name in _REAL_FUNCTIONS.split()),
    *_OTHER_FUNCTIONS.split(),
)
"""What a library may call in ucrtbase.dll, the C library that is part of Windows 10 and later."""

_UNIVERSAL_MAGIC = 0xCAFEBABE
_PAGE_BITS = 14  # each part of a universal library begins on a page, and Apple's Arm pages have 16 kB


def universal_library(*libraries: bytes) -> bytes:
    """One macOS library that holds those for several processors, as <mach-o/fat.h> lays it out."""
    page = 1 << _PAGE_BITS
    header = struct.pack(">II", _UNIVERSAL_MAGIC, len(libraries))
    body = b""
    for library in libraries:
        body += bytes(-len(body) % page)
        _, processor, variant = struct.unpack_from("<III", library)
        header += struct.pack(">IIIII", processor, variant, page + len(body), len(library), _PAGE_BITS)
        body += library
    return header.ljust(page, b"\0") + body

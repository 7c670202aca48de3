"""The child process of host.py. It imports nothing of plant2c, so that it starts quickly."""

import sys
from pathlib import Path

from cffi import FFI


def main(library: str, function: str, reply_size: str, reply_path: str) -> None:
    ffi = FFI()
    ffi.cdef(f"void {function}(const void *, void *);")
    reply = bytearray(int(reply_size))
    request = bytearray(sys.stdin.buffer.read())
    getattr(ffi.dlopen(library), function)(ffi.from_buffer(request), ffi.from_buffer(reply))
    Path(reply_path).write_bytes(reply)


if __name__ == "__main__":
    main(*sys.argv[1:])

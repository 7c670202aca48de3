"""The child process of host.py. It imports next to nothing, so that it starts quickly."""

import ctypes
import sys


def main(library: str, function: str, reply_size: str, reply_path: str) -> None:
    request = sys.stdin.buffer.read()
    reply = ctypes.create_string_buffer(int(reply_size))
    getattr(ctypes.CDLL(library), function)(request, reply)
    with open(reply_path, "wb") as file:  # noqa: PTH123, since importing pathlib would double the time
        file.write(reply.raw)


if __name__ == "__main__":
    main(*sys.argv[1:])

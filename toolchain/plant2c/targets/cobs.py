"""Consistent overhead byte stuffing, which frees the zero byte to mark the ends of frames.

The package of that name has no wheel for some Pythons on Windows and macOS, where it then needs a compiler.
"""

_LONGEST_RUN = 254  # a run of this length is not followed by a zero


def encode(data: bytes) -> bytes:
    encoded = bytearray()
    for run in data.split(b"\0"):
        for start in range(0, len(run) + 1, _LONGEST_RUN):
            block = run[start : start + _LONGEST_RUN]
            encoded.append(len(block) + 1)
            encoded += block
    return bytes(encoded)


def decode(encoded: bytes) -> bytes | None:
    """None if a block runs past the end. `encoded` holds no zero."""
    data = bytearray()
    start = 0
    while start < len(encoded):
        length = encoded[start] - 1
        end = start + 1 + length
        if end > len(encoded):
            return None
        data += encoded[start + 1 : end]
        if length < _LONGEST_RUN and end < len(encoded):
            data.append(0)
        start = end
    return bytes(data)

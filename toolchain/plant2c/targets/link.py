"""The host's side of the protocol in runtime_c/p2c_link.h."""

import secrets
import struct
import time
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Protocol

from cobs import cobs

from plant2c.errors import InputError, LinkError

HELLO, MODEL, CONTROLLER, _STRANGER, _ANSWER = 1, 2, 3, 4, 0x80
VERSION = 1
DEFAULT_BAUD = 115_200

_HEAD, _GREETING = struct.Struct("<BHI"), struct.Struct("<BBHQ")
_CRC_BYTES = 4
_LONGEST_FRAME = 1 << 17
PATIENCE = 4.0
"""Seconds without a sound answer, before the board counts as silent. An Arduino boots for two."""


class Port(Protocol):
    """The part of pyserial's interface that is used. `read` waits a few milliseconds at most."""

    @property
    def in_waiting(self) -> int: ...
    def read(self, size: int, /) -> bytes: ...
    def write(self, data: bytes, /) -> object: ...
    def close(self) -> None: ...


def open_port(name: str, baud: int) -> Port:
    import serial

    try:
        return serial.serial_for_url(
            name, baud, timeout=0.01, write_timeout=None if name.startswith("rfc2217") else PATIENCE
        )
    except (OSError, ValueError) as error:
        raise InputError(f"cannot open the port {name}: {error}") from error


class Link:
    """A session with a board. Every request is answered once, whatever the line loses or repeats."""

    def __init__(self, port: Port, fingerprint: str) -> None:
        self._port, self._pending = port, b""
        self._session, self._sequence, self._usual = 1 + secrets.randbelow(2**32 - 1), 0, 0.1
        self._failure: LinkError | None = None
        self.retries = 0
        greeting = self._exchange(HELLO, b"")
        if len(greeting) != _GREETING.size or greeting[0] != VERSION:
            raise LinkError(
                "the board speaks another version of the link: build its firmware from this export"
            )
        _, self.has_counter, capacity, found = _GREETING.unpack(greeting)
        if found != int(fingerprint, 16):
            raise LinkError(
                f"the firmware is stale: it was built from export {found:016x}, "
                f"and this is {fingerprint}. Build and flash it again"
            )
        self.room: int = capacity - _HEAD.size - _CRC_BYTES
        """For the body of a frame."""

    def ask(self, kind: int, body: bytes) -> bytes:
        if self._failure:  # whether the last request was played is not known
            raise self._failure
        self._failure = LinkError("the last request on this link was interrupted: connect again")
        self._sequence = (self._sequence + 1) & 0xFFFF
        answer = self._exchange(kind, body)
        self._failure = None
        return answer

    def _exchange(self, kind: int, body: bytes) -> bytes:
        frame, started = _HEAD.pack(kind, self._sequence, self._session) + body, time.monotonic()
        encoded = b"\0" + cobs.encode(frame + zlib.crc32(frame).to_bytes(_CRC_BYTES, "little")) + b"\0"
        wait, heard = min(0.02 + 4 * self._usual, PATIENCE / 4), False
        with _unplugged_is_an_error():
            while (sent := time.monotonic()) < started + PATIENCE:
                self._port.write(encoded)
                while time.monotonic() < sent + wait:
                    data = self._port.read(1)
                    while (
                        data
                        and not data.endswith(b"\0")
                        and (waiting := self._port.in_waiting)
                        and len(data) < 4096
                    ):
                        data += self._port.read(waiting)
                    heard |= bool(data)
                    for answer in self._frames(data):
                        if answer[1 : _HEAD.size] != frame[1 : _HEAD.size]:
                            continue  # to an earlier request
                        if answer[0] == _STRANGER | _ANSWER:
                            raise LinkError("the board was reset, and has lost its state")
                        if answer[0] == kind | _ANSWER:
                            self._usual = time.monotonic() - sent
                            return answer[_HEAD.size :]
                self.retries, wait = self.retries + 1, min(1.5 * wait, PATIENCE / 4)
        if heard:
            raise LinkError(
                f"for {PATIENCE:g} s nothing from the board was a sound answer: "
                "check the baud rate, and that its firmware serves the link"
            )
        raise LinkError(
            f"the board was silent for {PATIENCE:g} s: check the cable, and that its firmware serves the link"
        )

    def _frames(self, data: bytes) -> Iterator[bytes]:
        """The sound ones that this completes, without their CRC."""
        *whole, self._pending = (self._pending[-_LONGEST_FRAME:] + data).split(b"\0")
        for encoded in whole:
            try:
                frame = cobs.decode(encoded)
            except cobs.DecodeError:
                continue
            content, crc = frame[:-_CRC_BYTES], int.from_bytes(frame[-_CRC_BYTES:], "little")
            if len(content) >= _HEAD.size and zlib.crc32(content) == crc:
                yield content


@contextmanager
def _unplugged_is_an_error() -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise LinkError(f"the connection to the board was lost: {error}") from error

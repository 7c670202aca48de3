"""The firmware's side of the link to the host."""

from collections.abc import Sequence

from plant2c.emit.text import render, runtime_files
from plant2c.parts.base import AnyPart

_FRAME_BYTES = 7 + 8 + 4  # its head, the two counts of cycles, and the CRC
_STATUS_BYTES = 2


def link_files(parts: Sequence[AnyPart], fingerprint: str) -> dict[str, str]:
    name = parts[0].name
    word_bytes = parts[0].signal_bits // 8
    most_words = max(max(part.n_inputs + part.n_outputs, part.n_replies) for part in parts)
    header = render(
        "src/NAME_link.h",
        name=name,
        NAME=name.upper(),
        parts=parts,
        size=word_bytes,
        least=_FRAME_BYTES + _STATUS_BYTES + word_bytes * most_words,
        fingerprint=fingerprint,
    )
    return {f"src/{name}_link.h": header} | runtime_files("bytes", "link")

"""Text for C: the one Jinja environment, names, comments and aligned statements."""

import re
import textwrap
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache
from typing import Any

import jinja2
import numpy as np

from plant2c.errors import InputError
from plant2c.resources import RUNTIME, TEMPLATES

# NAME.h would hide these from any firmware that has src/ on its include path.
_SYSTEM_HEADERS = (
    "assert complex ctype endian errno features fenv float inttypes iso646 limits locale math setjmp signal "
    "stdalign stdarg stdatomic stdbool stddef stdint stdio stdlib "
    "string strings tgmath time unistd wchar wctype"
)
_WIDEST_ALIGNED = 68


def check_name(name: str) -> str:
    if not re.fullmatch(r"[A-Za-z][A-Za-z0-9_]{0,39}", name):
        raise InputError(
            f"{name!r} cannot name C code: use a letter, then up to 39 letters, digits and underscores"
        )
    if name.lower().startswith("p2c") or name.lower() in _SYSTEM_HEADERS.split():
        raise InputError(
            f"the name {name!r} is taken by a header of the C library or of plant2c: choose another"
        )
    return name


def comment(text: str) -> str:
    """Text that cannot end a C comment, open one, or form a trigraph or a line splice."""
    printable = "".join(
        character if character.isprintable() and character != "\\" else " " for character in text
    )
    return re.sub(r"(?<=\*)(?=/)|(?<=/)(?=\*)|(?<=\?)(?=\?)", " ", printable)


def literal(value: float) -> str:
    """For a macro's body. A float is written so that it reads back exactly."""
    return f"({value!r})" if value < 0 else repr(value)


def single_literal(value: float) -> str:
    """The shortest decimal that reads back as this float32."""
    return f"{np.float32(value)!s}f"


class Names:
    """Hands out each identifier once."""

    def __init__(self) -> None:
        self._taken: set[str] = set()

    def claim(self, wanted: str) -> str:
        name, number = wanted, 1
        while name in self._taken:
            number += 1
            name = f"{wanted}_{number}"
        self._taken.add(name)
        return name


@dataclass(frozen=True)
class Statement:
    code: str
    note: str = ""

    def indented(self) -> "Statement":
        return Statement(f"    {self.code}" if self.code else "", self.note)


def listed(declaration: str, items: Sequence[str]) -> list[str]:
    """The lines that define an array."""
    lines = textwrap.wrap(", ".join(item.replace(" ", "\0") for item in items), 96, break_on_hyphens=False)
    return [f"{declaration}[{len(items)}] = {{", *("    " + line.replace("\0", " ") for line in lines), "};"]


def paragraph(statements: Sequence[Statement]) -> str:
    """Lines of C, with their notes in a column."""
    column = min(max((len(line.code) for line in statements if line.note), default=0), _WIDEST_ALIGNED)
    return "\n".join(
        f"{line.code:<{column}} /* {line.note} */" if line.note else line.code for line in statements
    )


@cache
def _environment() -> jinja2.Environment:
    environment = jinja2.Environment(
        loader=jinja2.FileSystemLoader(TEMPLATES),
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        keep_trailing_newline=True,
        autoescape=jinja2.select_autoescape(["html.jinja", "xml.jinja"]),
    )
    environment.filters.update(comment=comment, literal=literal, single=single_literal, paragraph=paragraph)
    return environment


def runtime_files(*headers: str) -> dict[str, str]:
    """By path within an export. All of them need p2c_base.h."""
    return {
        f"src/p2c_{header}.h": (RUNTIME / f"p2c_{header}.h").read_text(encoding="utf-8")
        for header in ("base", *headers)
    }


def render(template: str, **context: Any) -> str:
    return _environment().get_template(f"{template}.jinja").render(context)

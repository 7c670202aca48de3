"""Text for C: the one Jinja environment, names, comments and aligned statements."""

import re
import textwrap
import unicodedata
from collections.abc import Iterable, Sequence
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
# Of C and C++ and their common dialects, with the lower-case macros that compilers define.
_KEYWORDS = frozenset(
    """alignas alignof and and_eq asm auto bit bitand bitor bool break case catch char class code compl
    concept const const_cast consteval constexpr constinit continue data decltype default delete do double
    dynamic_cast else enum explicit export extern false far float for friend goto i386 if inline int interrupt
    linux long mutable namespace near new noexcept not not_eq nullptr offsetof operator or or_eq private
    protected public register reinterpret_cast requires restrict return short signed sizeof static
    static_assert static_cast struct switch template this thread_local throw true try typedef typeid typename
    typeof union unix unsigned using virtual void volatile while xor xor_eq""".split()  # noqa: SIM905
)
_WINDOWS_DEVICES = r"aux|con|nul|prn|(com|lpt)[1-9]"  # whatever the extension, as in aux.h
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
    if re.fullmatch(_WINDOWS_DEVICES, name.lower()):
        raise InputError(
            f"Windows keeps the name {name!r} for a device, so no file can have it: choose another"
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


def int32_literal(value: int) -> str:
    """C has no literal for the lowest one."""
    return "INT32_MIN" if value == -(2**31) else literal(value)


def single_literal(value: float) -> str:
    """The shortest decimal that reads back as this float32."""
    return f"{np.float32(value)!s}f"


class Names:
    """Hands out each name once."""

    def __init__(self) -> None:
        self._taken: set[str] = set()
        self._last_numbers: dict[tuple[str, ...], int] = {}
        """So that a name that is wanted thousands of times is not searched for from the start."""

    def claim(self, wanted: str, endings: Sequence[str] = ("",)) -> str:
        """A stem that is free with each of these endings."""
        number = self._last_numbers.get((wanted, *endings), 1)
        stem = f"{wanted}_{number}" if number > 1 else wanted
        while any(self._is_taken(stem + ending) for ending in endings):
            number += 1
            stem = f"{wanted}_{number}"
        self._last_numbers[wanted, *endings] = number
        self._take({stem + ending for ending in endings})
        return stem

    def _is_taken(self, name: str) -> bool:
        return name in self._taken

    def _take(self, names: set[str]) -> None:
        self._taken |= names


class Identifiers(Names):
    """The C identifiers of a file, or of one function in it. Any text may be asked for.

    A function's identifiers and those of its file stay apart, whichever are claimed first.
    """

    def __init__(self, reserved: Iterable[str] = (), file: "Identifiers | None" = None) -> None:
        super().__init__()
        self._file = file
        self._in_functions: set[str] = set()
        self._take(set(reserved))

    def claim(self, wanted: str, endings: Sequence[str] = ("",)) -> str:
        return super().claim(_identifier(wanted), endings)

    def _is_taken(self, name: str) -> bool:
        outside = self._file._taken if self._file else self._in_functions
        return name in self._taken or name in outside

    def _take(self, names: set[str]) -> None:
        super()._take(names)
        if self._file:
            self._file._in_functions |= names


def in_ascii(name: str) -> str:
    """With Greek letters spelt out, as in theta, and without accents."""
    spelt = ""
    for character in unicodedata.normalize("NFKD", name):
        match unicodedata.name(character, "").split():
            case ["GREEK", "SMALL", "LETTER", letter]:
                spelt += letter.lower()
            case ["GREEK", "CAPITAL", "LETTER", letter]:
                spelt += letter.title()
            case ["COMBINING", *_]:
                pass
            case _:
                spelt += character
    return re.sub(r"[^A-Za-z0-9_]+", "_", spelt)


def _identifier(text: str) -> str:
    """A word that means nothing to C, C++, their standard headers or the runtime."""
    word = in_ascii(text).strip("_")
    # With a number after it, "p2c" could be one of the runtime's names too.
    if not word[:1].isalpha() or word.lower().partition("_")[0] == "p2c":
        word = f"value_{word}".rstrip("_")
    may_be_macro_or_type = word.isupper() or word.endswith("_t")
    if may_be_macro_or_type or word in _KEYWORDS:
        return f"{word}_value"
    return word


@dataclass(frozen=True)
class Statement:
    code: str
    note: str = ""

    @classmethod
    def remark(cls, text: str) -> "Statement":
        return cls(f"/* {comment(text)} */")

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
        f"{line.code:<{column}} /* {comment(line.note)} */" if line.note else line.code for line in statements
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
    environment.filters.update(
        comment=comment,
        literal=literal,
        int32_literal=int32_literal,
        single=single_literal,
        paragraph=paragraph,
        runtime_version=_runtime_version,
    )
    return environment


@cache
def _runtime_version(header: str) -> str:
    text = (RUNTIME / f"p2c_{header}.h").read_text(encoding="utf-8")
    return re.findall(rf"#define P2C_{header.upper()}_VERSION (\d+)", text)[0]


def runtime_files(*headers: str) -> dict[str, str]:
    """By path within an export. All of them need p2c_base.h."""
    return {
        f"src/p2c_{header}.h": (RUNTIME / f"p2c_{header}.h").read_text(encoding="utf-8")
        for header in ("base", *headers)
    }


def render(template: str, **context: Any) -> str:
    return _environment().get_template(f"{template}.jinja").render(context)

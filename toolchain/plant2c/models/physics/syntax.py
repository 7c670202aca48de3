"""From a physics file's text to its statements, with advice on the usual slips."""

import ast
import keyword
import re
import unicodedata
import warnings

from plant2c.errors import InputError
from plant2c.models.physics.formulas import MAX_DEPTH, shortened

MAX_BYTES = 32_768

_ADVICE = {
    # What a line that Python cannot parse looks like, and what to write instead.
    r"^(%|//)": "a comment begins with #",
    r"^(\w+'|d\w+ */ *dt|der\(\w+\)) *=": "write a derivative as x.rate = ...",
    rf"^({'|'.join(keyword.kwlist)}) *=": "Python keeps that word for itself, so choose another name",
}


def as_parsed(name: str) -> str:
    """Python's parser unifies letters that look alike, such as the micro sign and mu."""
    return unicodedata.normalize("NFKC", name)


def statements(text: str) -> list[ast.stmt]:
    if len(text) > MAX_BYTES + 1:
        raise InputError(f"it is too long: the limit is {MAX_BYTES:,} bytes")
    # The language has no blocks, so indentation means nothing. Pasted text has spaces of many widths.
    lines = [re.sub(r"\s", " ", line).strip() for line in re.split(r"\r\n?|\n", text)]
    try:
        with warnings.catch_warnings(action="ignore"):
            return ast.parse("\n".join(lines)).body
    except SyntaxError as error:
        number = min(error.lineno or 1, len(lines))
        raise InputError(f"line {number}: {_cause(error, lines[number - 1])}") from error
    except (RecursionError, MemoryError) as error:
        raise InputError(f"a formula is nested more than {MAX_DEPTH} deep") from error
    except ValueError as error:
        raise InputError("it is not a text file") from error


def _cause(error: SyntaxError, line: str) -> str:
    if isinstance(error, IndentationError):
        return "the language has no blocks, so write a choice as 'a if condition else b'"
    for pattern, advice in _ADVICE.items():
        if re.match(pattern, line):
            return f"{shortened(line)} cannot be read: {advice}"
    return f"{error.msg}, in {shortened(line)}"

"""Versioned JSON documents, and writes that leave either the old files or the new ones."""

import os
import re
import shutil
import uuid
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Annotated, Any, ClassVar, Self

import msgspec

from plant2c.errors import InputError

PathLike = str | os.PathLike[str]

Migration = Callable[[dict[str, Any]], None]
"""Changes the decoded JSON of one format version, in place, into that of the next."""

MAX_DOCUMENT_BYTES = 64 << 20

_NUMBER_LIST = re.compile(r"\[\n[-+.,\deE\s]*\]")


class _Stamp(msgspec.Struct):
    format: str
    version: Annotated[int, msgspec.Meta(ge=1)]


class Document(msgspec.Struct, frozen=True):
    """A JSON file that begins with the name and the version of its format."""

    FORMAT: ClassVar[str]
    VERSION: ClassVar[int]
    MIGRATIONS: ClassVar[Mapping[int, Migration]] = {}
    """For each earlier version, the step from it to the next one."""

    def to_json(self) -> str:
        fields = {"format": self.FORMAT, "version": self.VERSION} | msgspec.structs.asdict(self)
        text = msgspec.json.format(msgspec.json.encode(fields).decode(), indent=1)
        return _NUMBER_LIST.sub(lambda numbers: "".join(numbers[0].split()), text) + "\n"

    @classmethod
    def read(cls, path: Path) -> Self:
        try:
            text, stamp = _read_stamped(path)
            if stamp.format != cls.FORMAT:
                raise InputError(f"{path} is not a {cls.FORMAT} file: it is a {stamp.format!r} file")
            if stamp.version > cls.VERSION:
                raise InputError(
                    f"{path} has format version {stamp.version}, and this plant2c reads up to version "
                    f"{cls.VERSION}: upgrade plant2c"
                )
            if stamp.version < cls.VERSION:
                text = cls._migrated(text, stamp.version)
            return msgspec.json.decode(text, type=cls, dec_hook=_decode_itself)
        except OSError as error:
            raise InputError(f"cannot read {path}: {error.strerror}") from error
        except (msgspec.DecodeError, UnicodeError, RecursionError) as error:
            raise InputError(f"{path} is not a valid {cls.FORMAT} file: {error}") from error

    @classmethod
    def _migrated(cls, text: str, version: int) -> str:
        fields = msgspec.json.decode(text)
        steps = [cls.MIGRATIONS[earlier] for earlier in range(version, cls.VERSION)]
        try:
            for step in steps:
                step(fields)
        except (LookupError, TypeError, ValueError, AttributeError) as error:
            # A step meets the fields before they have been validated.
            raise msgspec.ValidationError(f"it does not have the fields of version {version}") from error
        return msgspec.json.encode(fields).decode()

    @classmethod
    def check_replaceable(cls, path: Path) -> None:
        """Refuse a destination that holds anything but a document of this kind."""
        if not path.exists() or (path.is_file() and path.stat().st_size == 0):
            return
        try:
            ours = path.is_file() and _read_stamped(path)[1].format == cls.FORMAT
        except (ValueError, msgspec.DecodeError, RecursionError):
            ours = False
        if not ours:
            raise InputError(f"{path} exists and is not a {cls.FORMAT} file, so it will not be replaced")


def _decode_itself(kind: Any, fields: Any) -> Any:
    """For a field whose type is an open set of classes."""
    return kind.from_json(fields)


def _read_stamped(path: Path) -> tuple[str, _Stamp]:
    if path.stat().st_size > MAX_DOCUMENT_BYTES:
        raise InputError(f"{path} is larger than {MAX_DOCUMENT_BYTES >> 20} MB, so plant2c did not write it")
    text = path.read_text(encoding="utf-8-sig")
    return text, msgspec.json.decode(text, type=_Stamp)


def write_files(files: Mapping[Path, bytes]) -> None:
    """Write every file beside its destination first, so that a full disk replaces none of them."""
    staged: dict[Path, Path] = {}
    try:
        for path, content in files.items():
            destination = path.resolve()  # write through a link, not over it
            destination.parent.mkdir(parents=True, exist_ok=True)
            draft = destination.with_name(f".plant2c-{uuid.uuid4().hex}")
            staged[draft] = destination
            draft.write_bytes(content)
            if destination.exists():
                shutil.copymode(destination, draft)
        for draft, path in staged.items():
            draft.replace(path)
    except OSError as error:
        raise InputError(f"cannot write {path}: {error.strerror}") from error
    finally:
        for draft in staged:
            draft.unlink(missing_ok=True)

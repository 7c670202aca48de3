"""Changing several files of one folder so that either all of them change or none does.

1. A journal lists the files.
2. Each new file is written beside its place, and each old one is copied there.
3. The new files are renamed into place.
4. The journal is renamed, which commits the change.
5. The copies and the journal are removed.

After a failure before step 4 the copies are put back. If the process is killed, `recover` does that later.
"""

import hashlib
import os
import re
import shutil
import sys
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Annotated

import msgspec

from plant2c.errors import InputError

RelativePath = Annotated[str, msgspec.Meta(pattern=r"\A(\w[\w.-]*/)*\w[\w.-]*\Z")]
"""No part starts with a dot, so it cannot name a file outside its folder."""

_PENDING = ".plant2c-pending"
_COMMITTED = ".plant2c-committed"
_LOOSE_DRAFT = re.compile(r"\.plant2c-[0-9a-f]{32}")  # of files.write_files, which 0.1.0 exported with


class _Entry(msgspec.Struct, frozen=True):
    file: RelativePath
    existed: bool
    written: list[str]
    """The digests of what the change puts there. Anything else is not the change's to undo."""


class _Journal(msgspec.Struct, frozen=True):
    entries: list[_Entry]
    new_folders: list[RelativePath]
    """The deepest first."""


class _Place:
    """A file, and the names beside it. A link is written through, and not over."""

    def __init__(self, folder: Path, file: str) -> None:
        self.listed = folder / file
        self.path = self.listed.resolve()
        self.draft = self.path.with_name(f".{self.path.name}.plant2c-new")
        self.stand_in = self.path.with_name(f".{self.path.name}.plant2c-stand-in")
        self.backup = self.path.with_name(f".{self.path.name}.plant2c-old")


def change_files(folder: Path, contents: Mapping[str, bytes | None], stand_ins: Mapping[str, bytes]) -> None:
    """Write these files in their order, and remove those whose content is None. The folder must be `locked`.

    Each of `stand_ins` takes its file's place before any file is changed. Nothing can then read some of
    those files in their old versions and others in their new ones, even if this is killed halfway.
    """
    journal = _journal_of(folder, contents, stand_ins)
    places = {file: _Place(folder, file) for file in contents}
    current = folder
    try:
        (folder / _PENDING).write_bytes(msgspec.json.encode(journal))
        for file, place in places.items():
            current = place.listed
            _prepare(place, contents[file], stand_ins.get(file))
        for file in stand_ins:
            current = places[file].listed
            places[file].stand_in.replace(places[file].path)
        for file, place in places.items():
            current = place.listed
            if contents[file] is None:
                place.path.unlink()
            else:
                place.draft.replace(place.path)
        (folder / _PENDING).replace(folder / _COMMITTED)
    except OSError as error:
        raise InputError(f"cannot write {current}: {error.strerror}") from error
    finally:
        # If this fails too, the journal stays for the next command.
        with suppress(OSError):
            _settle(folder)


def recover(folder: Path) -> None:
    """Undo a change that was cut short, or tidy up after one that was committed."""
    if not ((folder / _PENDING).exists() or (folder / _COMMITTED).exists()):
        return
    with locked(folder):
        pass


@contextmanager
def locked(folder: Path) -> Iterator[None]:
    """Wait for any other process's change, and recover from one that was cut short."""
    with _exclusive(folder):
        try:
            _settle(folder)
        except OSError as error:
            raise InputError(
                f"the last export to {folder} was cut short, and cannot be undone: {error.strerror}"
            ) from error
        yield


def loose_drafts(folder: Path) -> list[Path]:
    """What a killed `write_files` has left here."""
    return [path for path in folder.glob(".plant2c-*") if _LOOSE_DRAFT.fullmatch(path.name)]


@contextmanager
def _exclusive(folder: Path) -> Iterator[None]:
    if sys.platform == "win32":  # where a folder cannot be locked
        yield
        return
    import fcntl

    descriptor = os.open(folder, os.O_RDONLY)
    try:
        # Some network file systems have no locks, which is no reason to refuse a lone export.
        with suppress(OSError):
            fcntl.flock(descriptor, fcntl.LOCK_EX)
        yield
    finally:
        os.close(descriptor)


def _digest(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()


def _journal_of(
    folder: Path, contents: Mapping[str, bytes | None], stand_ins: Mapping[str, bytes]
) -> _Journal:
    entries = []
    for file, content in contents.items():
        written = [_digest(each) for each in (content, stand_ins.get(file)) if each is not None]
        entries.append(_Entry(file, (folder / file).exists(), written))
    parents = {parent.as_posix() for file in contents for parent in Path(file).parents}
    new_folders = [parent for parent in parents if not (folder / parent).exists()]
    return _Journal(entries, sorted(new_folders, reverse=True))


def _prepare(place: _Place, content: bytes | None, stand_in: bytes | None) -> None:
    place.path.parent.mkdir(parents=True, exist_ok=True)
    if stand_in is not None:
        place.stand_in.write_bytes(stand_in)
    if content is not None:
        place.draft.write_bytes(content)
    if place.path.exists():
        shutil.copy2(place.path, place.backup)
        if content is not None:
            shutil.copymode(place.path, place.draft)


def _settle(folder: Path) -> None:
    for name in (_PENDING, _COMMITTED):
        path = folder / name
        if not path.exists():
            continue
        try:
            journal = msgspec.json.decode(path.read_bytes(), type=_Journal)
        except msgspec.DecodeError:
            journal = _Journal([], [])  # it was being written, so nothing else had begun
        if name == _PENDING:
            _undo(folder, journal.entries)
        _tidy(folder, journal)
        path.unlink()


def _undo(folder: Path, entries: Sequence[_Entry]) -> None:
    for entry in entries:
        place = _Place(folder, entry.file)
        if place.path.is_file() and _digest(place.path.read_bytes()) not in entry.written:
            continue  # the change had not reached it, or somebody has edited it since
        if not entry.existed:
            place.path.unlink(missing_ok=True)
        elif place.backup.exists():
            place.backup.replace(place.path)


def _tidy(folder: Path, journal: _Journal) -> None:
    for entry in journal.entries:
        place = _Place(folder, entry.file)
        for path in (place.draft, place.stand_in, place.backup):
            if path.exists():
                path.unlink()
    for new_folder in journal.new_folders:
        with suppress(OSError):  # it stays unless it is empty
            (folder / new_folder).rmdir()

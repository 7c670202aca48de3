"""Reading and writing an export folder. It may hold the user's files too, and those are never touched."""

import hashlib
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from itertools import count
from pathlib import Path

from plant2c.emit.manifest import Listing, Manifest, Rejection
from plant2c.errors import InputError
from plant2c.jacobians.program import Jacobians
from plant2c.models.fitted import Fitted
from plant2c.parts.base import AnyModel, AnyPart
from plant2c.parts.kinds import COMPANIONS, MODELS
from plant2c.paths import require_writable
from plant2c.transaction import change_files, locked, loose_drafts, recover

MANIFEST = "manifest.json"
MODEL = "model.json"
REPORT = "report.html"
REJECTION = "rejected.json"
REJECTED = "rejected"
"""The subfolder for a rejected model's files, if there is an export to keep."""

_DOCUMENTS = {Jacobians.FILE, *(kind.FILE for kinds in (MODELS, COMPANIONS) for kind in kinds.values())}
_SUBFOLDERS = ("src", "test", "zephyr", REJECTED)
_INTERRUPTED = b'#error "An export was cut short. Run it again, or undo it with plant2c verify."\n'


def digest(content: bytes) -> str:
    """Git may have changed the line ends, and that is no edit."""
    return hashlib.sha256(content.replace(b"\r\n", b"\n")).hexdigest()


@dataclass(frozen=True)
class ExportFolder:
    path: Path

    def manifest(self) -> Manifest | None:
        """None if nothing has been exported here."""
        if not next(path for path in (self.path, *self.path.absolute().parents) if path.exists()).is_dir():
            raise InputError(f"{self.path} is not a folder")
        recover(self.path)
        Manifest.check_replaceable(self.path / MANIFEST)
        return Manifest.read(self.path / MANIFEST) if (self.path / MANIFEST).exists() else None

    def rejection(self) -> Rejection | None:
        """None unless the last model that came here was rejected."""
        try:
            return Rejection.read(self.path / REJECTION)
        except InputError:
            return None  # there is no such file, or it is the user's own

    def listings(self) -> list[Listing]:
        """They list every file here that plant2c wrote. The export's comes first."""
        return [listing for listing in (self.manifest(), self.rejection()) if listing]

    def model(self, manifest: Manifest) -> AnyModel:
        kind = MODELS.get(manifest.parts[0])
        if kind is None:
            raise InputError(f"{self.path / MANIFEST} lists no kind of model that this plant2c knows")
        return kind.read(manifest.name, self.path / kind.FILE, [])

    def open(self) -> "SavedExport":
        recover(self.path)
        if not (self.path / MANIFEST).is_file():
            raise InputError(f"{self.path} is not an export folder: it has no {MANIFEST}")
        manifest = Manifest.read(self.path / MANIFEST)
        model = self.model(manifest)
        parts: list[AnyPart] = [model]
        for listed in manifest.parts[1:]:
            if listed not in COMPANIONS:
                raise InputError(f"{self.path / MANIFEST} lists a part that this plant2c does not know")
            kind = COMPANIONS[listed]
            parts.append(kind.read(manifest.name, self.path / kind.FILE, parts))
        fitted = Fitted.read(self.path / MODEL)
        if f"src/{manifest.name}.c" not in manifest.files:
            raise InputError(f"{self.path / MANIFEST} does not list src/{manifest.name}.c")
        if (len(fitted.inputs), len(fitted.outputs)) != (model.n_inputs, model.n_outputs):
            raise InputError(f"{self.path / MODEL} has other signals than the export: export it again")
        return SavedExport(self, manifest, model, tuple(parts), fitted)

    def changed_code(self, manifest: Manifest) -> list[str]:
        """What has happened to the C, the parts' documents and the other forms of the model."""
        changes = []
        for file, written in manifest.files.items():
            if not (file.startswith("src/") or file in _DOCUMENTS or file.endswith((".onnx", ".fmu"))):
                continue
            found = self._digest(file)
            if found != written:
                changes.append(f"{file} is missing" if found is None else f"{file} has been edited")
        return changes

    def edited(self, listing: Listing) -> list[str]:
        return [file for file, written in listing.files.items() if self._digest(file) not in (written, None)]

    def is_taken(self, file: str) -> bool:
        """Whether something that no export wrote has this name."""
        path = self.path / file
        if not path.is_file():
            return path.exists()
        return not any(file in listing.files for listing in self.listings())

    def check_free(self, files: Iterable[str]) -> None:
        for file in filter(self.is_taken, files):
            raise InputError(f"{self.path / file} exists and no export wrote it, so it will not be replaced")

    def check_writable(self) -> None:
        require_writable(self.path)
        for name in _SUBFOLDERS:
            if (self.path / name).exists():
                require_writable(self.path / name)

    def write(
        self, files: Mapping[str, bytes], manifest: Manifest, cleaned: Mapping[str, bytes]
    ) -> list[str]:
        """Replace the last export, wholly or not at all. Returns what became of its edited files.

        `cleaned` is what to keep of some edited files, or of earlier copies, in place of their contents.
        """
        with self._writing():
            contents, notes = self._changes(files, self.listings(), cleaned)
            if self.rejection():
                contents[REJECTION] = None
            contents[MANIFEST] = manifest.to_json().encode()
            self._change(contents)
        return notes

    def write_rejection(
        self, files: Mapping[str, bytes], rejection: Rejection, cleaned: Mapping[str, bytes]
    ) -> list[str]:
        """Likewise replace the last rejected model. Any export stays as it is."""
        with self._writing():
            Rejection.check_replaceable(self.path / REJECTION)
            previous = self.rejection()
            contents, notes = self._changes(files, [previous] if previous else [], cleaned)
            contents[REJECTION] = rejection.to_json().encode()
            self._change(contents)
        return notes

    @contextmanager
    def _writing(self) -> Iterator[None]:
        new_folders = [path for path in (self.path, *self.path.parents) if not path.exists()]
        if self.rejection():
            new_folders.insert(0, self.path / REJECTED)
        try:
            self.path.mkdir(parents=True, exist_ok=True)
            with locked(self.path):
                yield
        except OSError as error:
            raise InputError(f"cannot write {error.filename or self.path}: {error.strerror}") from error
        finally:
            for folder in new_folders:
                with suppress(OSError):  # it stays unless it is empty
                    folder.rmdir()

    def _changes(
        self, files: Mapping[str, bytes], replaced: Sequence[Listing], cleaned: Mapping[str, bytes]
    ) -> tuple[dict[str, bytes | None], list[str]]:
        """What to write, with None for what to remove; and notes on the edited files."""
        # Untouched files keep their dates, so that firmware is not rebuilt for nothing.
        changed = {file: content for file, content in files.items() if self._digest(file) != digest(content)}
        self.check_free(changed)
        stale = [file for listing in replaced for file in listing.files if self._is_stale(file, files)]
        edited = [file for listing in replaced for file in self.edited(listing)]

        contents: dict[str, bytes | None] = {}
        notes = []
        for file in edited:
            if file in changed or file in stale:
                copy = self._spare_name(file)
                contents[copy] = cleaned.get(file) or (self.path / file).read_bytes()
                without = ", without its measurements" if file in cleaned else ""
                notes.append(f"{file} had been edited: that version is now {copy}{without}.")
        for copy in filter(self.is_taken, cleaned):
            contents[copy] = cleaned[copy]
            notes.append(f"The measurements have been taken out of {copy}.")
        return contents | changed | dict.fromkeys(stale), notes

    def _change(self, contents: Mapping[str, bytes | None]) -> None:
        # Old C beside new C could compile, and run with the wrong scales.
        code = [file for file in contents if file.endswith((".c", ".h")) and (self.path / file).exists()]
        change_files(self.path, contents, dict.fromkeys(code, _INTERRUPTED))
        for name in (".", *_SUBFOLDERS):
            for draft in loose_drafts(self.path / name):
                with suppress(OSError):  # the change is complete, whatever becomes of these
                    draft.unlink()

    def _is_stale(self, file: str, files: Mapping[str, bytes]) -> bool:
        """Whether a file of the last export is there, and should go."""
        path = self.path / file
        if file in files or not path.is_file() or path.is_symlink():
            return False
        # Where case does not matter, Model.c is the new export's model.c.
        namesakes = [self.path / new for new in files if new.lower() == file.lower()]
        return not any(namesake.exists() and namesake.samefile(path) for namesake in namesakes)

    def _digest(self, file: str) -> str | None:
        path = self.path / file
        return digest(path.read_bytes()) if path.is_file() else None

    def _spare_name(self, file: str) -> str:
        names = (f"{file}.edited{number if number > 1 else ''}" for number in count(1))
        return next(name for name in names if not (self.path / name).exists())


@dataclass(frozen=True)
class SavedExport:
    folder: ExportFolder
    manifest: Manifest
    model: AnyModel
    parts: tuple[AnyPart, ...]
    """The model, and then the parts built on it."""
    fitted: Fitted

    @property
    def sources(self) -> list[Path]:
        """The files to compile."""
        files = [file for file in self.manifest.files if file.startswith("src/") and file.endswith(".c")]
        sources = [self.folder.path / file for file in files]
        for source in sources:
            if not source.is_file():
                raise InputError(f"{source} is missing")
        return sources

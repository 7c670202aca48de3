"""Compiling C for this computer and calling it through cffi."""

import shutil
import sys
import tempfile
import weakref
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
from cffi import FFI
from numpy.typing import NDArray

from plant2c.errors import CheckError
from plant2c.targets.compilers import Compiler
from plant2c.targets.desktops import LIBRARY_SUFFIX


class Library:
    """A shared library whose pointer arguments are all declared `void *` and given as numpy arrays."""

    def __init__(
        self, compiler: Compiler, sources: Sequence[Path], declarations: str, flags: Sequence[str] = ()
    ) -> None:
        self._ffi = FFI()
        self._ffi.cdef(declarations)
        # A new path each time: the loader would hand back an older library of the same name.
        folder = Path(tempfile.mkdtemp(prefix="plant2c-"))
        path = folder / f"library{LIBRARY_SUFFIX}"
        try:
            compiler.shared_library(sources, path, flags)
            self._library = self._ffi.dlopen(str(path))
        except OSError as error:
            raise CheckError(f"cannot load what {compiler.description} built: {error}") from error
        finally:
            shutil.rmtree(folder, ignore_errors=True)
        if sys.platform == "win32":  # which cannot delete a library while it is loaded
            weakref.finalize(self, _unload, self._ffi, self._library, folder)

    def call(self, function: str, *arguments: NDArray[Any] | float | None) -> Any:
        return getattr(self._library, function)(*map(self._pass, arguments))

    def _pass(self, argument: NDArray[Any] | float | None) -> Any:
        if isinstance(argument, np.ndarray):
            assert argument.flags.c_contiguous
            return self._ffi.from_buffer(argument.data)
        return self._ffi.NULL if argument is None else argument


def _unload(ffi: FFI, library: Any, folder: Path) -> None:
    ffi.dlclose(library)
    shutil.rmtree(folder, ignore_errors=True)

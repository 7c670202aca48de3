"""Compiling C for this computer and calling it through cffi."""

import tempfile
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
from cffi import FFI
from numpy.typing import NDArray

from plant2c.errors import CheckError
from plant2c.targets.compilers import Compiler


class Library:
    """A shared library whose pointer arguments are all declared `void *` and given as numpy arrays."""

    def __init__(
        self, compiler: Compiler, sources: Sequence[Path], declarations: str, flags: Sequence[str] = ()
    ) -> None:
        self._ffi = FFI()
        self._ffi.cdef(declarations)
        # A new path each time: the loader would hand back an older library of the same name.
        with tempfile.TemporaryDirectory(prefix="plant2c-", ignore_cleanup_errors=True) as folder:
            path = Path(folder, "library.so")
            compiler.shared_library(sources, path, flags)
            try:
                self._library = self._ffi.dlopen(str(path))
            except OSError as error:
                raise CheckError(f"cannot load what {compiler.description} built: {error}") from error

    def call(self, function: str, *arguments: NDArray[Any] | float | None) -> Any:
        return getattr(self._library, function)(*map(self._pass, arguments))

    def _pass(self, argument: NDArray[Any] | float | None) -> Any:
        if isinstance(argument, np.ndarray):
            assert argument.flags.c_contiguous
            return self._ffi.from_buffer(argument.data)
        return self._ffi.NULL if argument is None else argument

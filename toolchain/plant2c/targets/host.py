"""Running untrusted C on this computer: in a child process, so that a crash or a hang is only an error."""

import signal
import subprocess
import sys
from collections.abc import Sequence
from pathlib import Path

from plant2c.errors import CheckError
from plant2c.paths import without_folders
from plant2c.targets.compilers import Compiler
from plant2c.targets.desktops import LIBRARY_SUFFIX

_FIRST_WINDOWS_EXCEPTION = 0x8000_0000  # a process that crashes there has the exception's code as its status


class Host:
    """Calls functions of the form `void f(const void *request, void *reply)` in a shared library."""

    def __init__(
        self, compiler: Compiler, sources: Sequence[Path], flags: Sequence[str], scratch: Path
    ) -> None:
        self._library = scratch / f"model{LIBRARY_SUFFIX}"
        compiler.shared_library(sources, self._library, flags)

    def call(self, function: str, request: bytes, reply_size: int, seconds: float) -> bytes:
        reply = self._library.with_name("reply")
        caller = Path(__file__).with_name("host_call.py")
        command = [
            sys.executable,
            "-I",  # it needs nothing but the standard library, and starts ten times as fast without the rest
            "-S",
            str(caller),
            str(self._library),
            function,
            str(reply_size),
            str(reply),
        ]
        try:
            result = subprocess.run(command, input=request, capture_output=True, timeout=seconds)
        except subprocess.TimeoutExpired as error:
            raise CheckError(f"the C did not finish on the host within {seconds:.0f} s") from error
        if result.returncode != 0:
            said = without_folders(result.stderr.decode(errors="replace")).strip().splitlines()[-1:]
            raise CheckError(f"the C failed on the host: {'; '.join([_ending(result.returncode), *said])}")
        return reply.read_bytes()


def _ending(status: int) -> str:
    if status < 0:
        return signal.strsignal(-status) or f"signal {-status}"
    if status >= _FIRST_WINDOWS_EXCEPTION:
        return f"exception {status:#x}"
    return f"exit status {status}"

"""Running a C compiler: the one in the ziglang wheel, or the user's own."""

import os
import shlex
import shutil
import subprocess
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache
from importlib.metadata import version
from pathlib import Path

import ziglang

from plant2c.errors import CheckError, InputError
from plant2c.paths import flag_without_folders, without_folders
from plant2c.targets.cores import Architecture, Core

_TIME_LIMIT_SECONDS = 600
_COMMON_FLAGS = ("-std=c99", "-O2", "-ffp-contract=off")


@dataclass(frozen=True)
class Compiler:
    command: tuple[str, ...]
    description: str
    architecture: Architecture | None = None
    """What a user's compiler builds for. None is zig, which builds for every core."""
    own_flags: tuple[str, ...] = ()
    """The user's flags. They come last, so that they win."""

    def shared_library(self, sources: Sequence[Path], output: Path, flags: Sequence[str] = ()) -> None:
        # Zig would tune for this very processor, and its cache may be shared with an older one.
        portable = ["-mcpu=baseline"] if self.architecture is None else []
        self._run([*portable, "-shared", "-fPIC", *flags], sources, output)

    def firmware(self, core: Core, sources: Sequence[Path], output: Path, flags: Sequence[str]) -> None:
        """Link a bare-metal image with no start-up code."""
        if self.architecture is None:
            machine = f"{core.zig_flags} -g -fno-sanitize=undefined -fomit-frame-pointer -fno-unwind-tables"
        elif core.architecture == "avr":
            machine = "-std=gnu99"  # for constants in flash
        elif core.architecture == "arm":
            machine = f"{core.gcc_flags} -nostartfiles"
        else:
            # Bare-metal RISC-V compilers often come without a C library.
            machine, flags = f"{core.gcc_flags} -ffreestanding -nostdlib", [*flags, "-lgcc"]
        sections = ["-ffunction-sections", "-fdata-sections", "-Wl,--gc-sections"]
        self._run([*machine.split(), *sections, *flags], sources, output)

    def _run(self, flags: Sequence[str], sources: Sequence[Path], output: Path) -> None:
        files = [str(source.absolute()) for source in sources]
        result = _call([*self.command, *_COMMON_FLAGS, *files, *flags, *self.own_flags, "-o", str(output)])
        if result.returncode != 0:
            lines = [without_folders(line) for line in result.stderr.strip().splitlines()]
            errors = [line for line in lines if "error" in line or "undefined" in line] or lines
            raise CheckError("\n  ".join([f"{self.description} could not build the C:", *errors[:5]]))


@cache
def bundled_compiler() -> Compiler:
    zig = Path(ziglang.__file__).with_name("zig")
    return Compiler((str(zig), "cc"), f"zig cc {version('ziglang')} -O2")


def user_compiler(command: str) -> Compiler:
    """A gcc or clang, named with any flags of its own, such as 'arm-none-eabi-gcc -Os'."""
    try:
        words = [command] if shutil.which(command) else shlex.split(command, posix=os.name != "nt")
    except ValueError as error:
        raise InputError(f"cannot read the compiler command {command!r}: {error}") from error
    if not words or not shutil.which(words[0]):
        raise InputError(f"the compiler {command!r} was not found")
    first_flag = next((index for index, word in enumerate(words) if word.startswith("-")), len(words))
    program, flags = tuple(words[:first_flag]), tuple(words[first_flag:])
    machine = _call([*words, "-dumpmachine"])
    if machine.returncode != 0 or not machine.stdout.strip():
        raise InputError(f"{command!r} does not answer -dumpmachine as gcc and clang do")
    triple = machine.stdout.strip()
    architecture: Architecture
    if any(system in triple for system in ("linux", "darwin", "mingw", "windows", "cygwin", "bsd")):
        architecture = "host"
    elif triple.startswith(("arm", "thumb")):
        architecture = "arm"
    elif triple.startswith("riscv"):
        architecture = "riscv"
    elif triple == "avr":
        architecture = "avr"
    else:
        raise InputError(f"{command!r} builds for {triple}, which plant2c cannot run")
    release = _call([*program, "-dumpversion"]).stdout.strip()
    # The description is saved with the results, so it names no folder of this computer.
    description = " ".join([Path(program[-1]).name, release, "-O2", *map(flag_without_folders, flags)])
    return Compiler(program, description, architecture, flags)


def compilers_for(
    cores: Sequence[Core], commands: str | Sequence[str], others: bool = False
) -> list[Compiler]:
    """For each core, the user's compiler that builds for it, or else the bundled one.

    A compiler for none of the cores is a mistake, unless there are `others`.
    """
    own: dict[Architecture | None, Compiler] = {}
    for command in [commands] if isinstance(commands, str) else commands:
        compiler = user_compiler(command)
        if not others and all(core.architecture != compiler.architecture for core in cores):
            raise InputError(f"{command!r} builds for none of {', '.join(core.name for core in cores)}")
        if compiler.architecture in own:
            raise InputError(
                f"two compilers were given for {compiler.architecture}: check them one at a time"
            )
        own[compiler.architecture] = compiler
    if "avr" not in own and any(core.architecture == "avr" for core in cores):
        if not shutil.which("avr-gcc"):
            raise InputError(
                "an AVR target needs avr-gcc and simavr on PATH (Debian: gcc-avr, avr-libc and simavr)"
            )
        own["avr"] = user_compiler("avr-gcc")
    return [own.get(core.architecture) or bundled_compiler() for core in cores]


def _call(command: Sequence[str]) -> subprocess.CompletedProcess[str]:
    try:
        return subprocess.run(
            command,
            stdin=subprocess.DEVNULL,
            capture_output=True,
            text=True,
            errors="replace",
            timeout=_TIME_LIMIT_SECONDS,
        )
    except (OSError, subprocess.TimeoutExpired) as error:
        raise CheckError(without_folders(f"cannot run {command[0]}: {error}")) from error

"""Running C on an emulated core, and counting what it uses. Counts are instructions, not cycles."""

import faulthandler
import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any

import unicorn
from elftools.elf.constants import SH_FLAGS
from elftools.elf.elffile import ELFFile
from unicorn import arm_const, riscv_const

from plant2c.errors import CheckError
from plant2c.targets.compilers import Compiler
from plant2c.targets.cores import Architecture, Core

# The memory map. emulated.ld has the first two addresses too.
_FLASH = 0x10000
_GLOBALS = 0x1000_0000
_STACK = 0x2000_0000
_BUFFERS = 0x3000_0000
_REGION = 16 << 20
_RETURN = _FLASH + _REGION - 16  # emulation stops when the harness returns to here
_PAGE = 1 << 12

# The stack is filled before a call, so that what the call wrote can be seen.
_PAINT = b"\xc5"
_PAINTED = 1 << 13
_WORD_BYTES = 4

_STANDARD_ERROR = 2


@dataclass(frozen=True)
class _InstructionSet:
    architecture: int
    mode: int
    constants: Any
    arguments: tuple[int, int]
    stack_pointer: int
    return_address: int
    program_counter: int
    mode_bit: int
    """Set in the address of a function."""
    is_long: Callable[[int], bool]
    """Whether an instruction that begins with this half-word has a second."""


_INSTRUCTION_SETS: dict[Architecture, _InstructionSet] = {
    # Not UC_MODE_MCLASS: it forces a Cortex-M33, which runs code that an M0 cannot.
    "arm": _InstructionSet(
        unicorn.UC_ARCH_ARM,
        unicorn.UC_MODE_THUMB,
        arm_const,
        (arm_const.UC_ARM_REG_R0, arm_const.UC_ARM_REG_R1),
        arm_const.UC_ARM_REG_SP,
        arm_const.UC_ARM_REG_LR,
        arm_const.UC_ARM_REG_PC,
        mode_bit=1,
        is_long=lambda half: half >> 11 >= 0b11101,
    ),
    "riscv": _InstructionSet(
        unicorn.UC_ARCH_RISCV,
        unicorn.UC_MODE_RISCV32,
        riscv_const,
        (riscv_const.UC_RISCV_REG_A0, riscv_const.UC_RISCV_REG_A1),
        riscv_const.UC_RISCV_REG_SP,
        riscv_const.UC_RISCV_REG_RA,
        riscv_const.UC_RISCV_REG_PC,
        mode_bit=0,
        is_long=lambda half: half & 0b11 == 0b11,
    ),
}


@dataclass
class Call:
    """One call from the harness into the code under test."""

    function: str
    instructions: int = 0
    stack: int = 0


class Emulator:
    """Calls functions of the form `void f(const void *request, void *reply)` in the section .harness."""

    def __init__(
        self, core: Core, compiler: Compiler, sources: Sequence[Path], flags: Sequence[str], scratch: Path
    ) -> None:
        self._core = core
        self._set = _INSTRUCTION_SETS[core.architecture]
        image = scratch / "model.elf"
        script = Path(__file__).with_name("emulated.ld")
        compiler.firmware(core, sources, image, [*flags, "-T", str(script), "-Wl,-e,p2c_run"])
        with image.open("rb") as file:
            elf = ELFFile(file)
            loaded = [section for section in elf.iter_sections() if section["sh_flags"] & SH_FLAGS.SHF_ALLOC]
            self._contents = [(section["sh_addr"], section.data()) for section in loaded]
            sizes = {section.name: section["sh_size"] for section in loaded}
            self._functions = {
                symbol.name: symbol["st_value"] & ~1
                for table in elf.iter_sections("SHT_SYMTAB")
                for symbol in table.iter_symbols()
                if symbol["st_info"]["type"] == "STT_FUNC"
            }
        if "p2c_run" not in self._functions:
            raise CheckError(f"{compiler.description} left no symbols in what it built")
        self._harness_end = _FLASH + sizes.pop(".harness")
        self.flash = sum(sizes.values())
        """Code and constants, with the library routines that they need."""
        self.globals = sizes.get(".data", 0)

    def call(self, function: str, request: bytes, reply_size: int, seconds: float) -> bytes:
        with _no_false_crash_reports():
            return self._run(self._machine(), function, request, reply_size, seconds)

    def profile(self, function: str, request: bytes, reply_size: int, seconds: float) -> list[Call]:
        """The calls that the function makes.

        A stack reaches its lowest write, or its pointer at any block's start.
        """
        with _no_false_crash_reports():
            machine = self._machine()
            calls = self._record_calls(machine)
            self._run(machine, function, request, reply_size, seconds)
        return calls

    def _record_calls(self, machine: Any) -> list[Call]:
        """A list that fills as the machine runs."""
        calls: list[Call] = []
        pointer = self._set.stack_pointer
        names = {address: name for name, address in self._functions.items()}
        inside = False
        stack_at_entry = 0
        visited: set[int] = set()

        @cache
        def instructions_in(address: int, size: int) -> int:
            code = machine.mem_read(address, size)
            position = 0
            count = 0
            while position < size:
                half_word = int.from_bytes(code[position : position + 2], "little")
                position += 4 if self._set.is_long(half_word) else 2
                count += 1
            return count

        # By blocks, since a hook on each instruction misses those that an IT block skips.
        def on_block(_machine: Any, address: int, size: int, _data: Any) -> None:
            nonlocal inside, stack_at_entry
            was_inside = inside
            inside = address >= self._harness_end
            if inside and not was_inside:
                calls.append(Call(names.get(address, "")))
                stack_at_entry = machine.reg_read(pointer)
                machine.mem_write(stack_at_entry - _PAINTED, _PAINT * _PAINTED)
                visited.clear()
            if inside:
                calls[-1].instructions += instructions_in(address, size)
                if address not in visited:
                    visited.add(address)
                    calls[-1].stack = max(calls[-1].stack, stack_at_entry - machine.reg_read(pointer))
            elif was_inside:
                written = len(machine.mem_read(stack_at_entry - _PAINTED, _PAINTED).lstrip(_PAINT))
                calls[-1].stack = max(calls[-1].stack, written + -written % _WORD_BYTES)

        machine.hook_add(unicorn.UC_HOOK_BLOCK, on_block)
        return calls

    def _machine(self) -> Any:
        machine = unicorn.Uc(self._set.architecture, self._set.mode)
        machine.ctl_set_cpu_model(getattr(self._set.constants, self._core.unicorn_model))
        machine.mem_map(_FLASH, _REGION, unicorn.UC_PROT_READ | unicorn.UC_PROT_EXEC)
        for start in (_GLOBALS, _STACK):
            machine.mem_map(start, _REGION, unicorn.UC_PROT_READ | unicorn.UC_PROT_WRITE)
        for address, data in self._contents:
            machine.mem_write(address, data)
        return machine

    def _run(self, machine: Any, function: str, request: bytes, reply_size: int, seconds: float) -> bytes:
        registers = self._set
        reply = _BUFFERS + _whole_pages(len(request))
        machine.mem_map(
            _BUFFERS,
            reply - _BUFFERS + _whole_pages(reply_size),
            unicorn.UC_PROT_READ | unicorn.UC_PROT_WRITE,
        )
        machine.mem_write(_BUFFERS, request)
        for register, value in zip(registers.arguments, (_BUFFERS, reply), strict=True):
            machine.reg_write(register, value)
        machine.reg_write(registers.stack_pointer, _STACK + _REGION)
        machine.reg_write(registers.return_address, _RETURN | registers.mode_bit)
        try:
            machine.emu_start(
                self._functions[function] | registers.mode_bit, _RETURN, timeout=int(seconds * 1e6)
            )
        except unicorn.UcError as error:
            raise CheckError(f"the C failed on the emulated {self._core.name}: {error}") from error
        if machine.reg_read(registers.program_counter) != _RETURN:
            raise CheckError(f"the C did not finish on the emulated {self._core.name} within {seconds:.0f} s")
        return bytes(machine.mem_read(reply, reply_size))


@contextmanager
def _no_false_crash_reports() -> Iterator[None]:
    """On Windows, Unicorn commits its code buffer page by page, by handling access violations.

    Python's fault handler, which pytest and joblib's workers turn on, would print each as a crash.
    """
    if sys.platform != "win32" or not faulthandler.is_enabled():
        yield
        return
    faulthandler.disable()
    try:
        yield
    finally:
        faulthandler.enable(_STANDARD_ERROR)


def _whole_pages(size: int) -> int:
    return (size // _PAGE + 1) * _PAGE

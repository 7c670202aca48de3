"""The cores that plant2c builds for. Adding one is adding a row here."""

from dataclasses import dataclass
from typing import Literal

from plant2c.errors import InputError

Architecture = Literal["host", "arm", "riscv", "avr"]


@dataclass(frozen=True)
class Core:
    name: str
    architecture: Architecture
    zig_flags: str = ""
    gcc_flags: str = ""
    unicorn_model: str = ""
    long_multiply: bool = True
    """It multiplies 32 by 32 bits to 64 in an instruction or two."""
    flash: int = 2 << 20
    """What the larger chips with this core have, in bytes. No model's tables may take more."""
    ram: int = 1 << 30
    """Stated only for a core that is one chip."""

    def require_room(self, cells: int, cell_bytes: int = 2) -> None:
        if cell_bytes * cells > self.flash:
            raise InputError(
                f"the tables are too large for {self.name}: "
                f"{cells:,} cells take {cell_bytes * cells:,} bytes, and the limit is "
                f"{self.flash:,}. Use fewer sets or lags, or a structure with smaller tables"
            )


# Those that need no program beyond what pip installs.
BUNDLED_CORES = (
    Core("host", "host", flash=8 << 20),
    Core(
        "cortex-m0",
        "arm",
        "-target thumb-freestanding-eabi -mcpu=cortex_m0",
        "-mthumb -mcpu=cortex-m0",
        "UC_CPU_ARM_CORTEX_M0",
        long_multiply=False,
        flash=512 << 10,
    ),
    Core(
        "cortex-m4f",
        "arm",
        "-target thumb-freestanding-eabihf -mcpu=cortex_m4+vfp4d16sp",
        "-mthumb -mcpu=cortex-m4 -mfloat-abi=hard -mfpu=fpv4-sp-d16",
        "UC_CPU_ARM_CORTEX_M4",
    ),
    Core(
        "cortex-m7",
        "arm",
        "-target thumb-freestanding-eabihf -mcpu=cortex_m7+fp_armv8d16",
        "-mthumb -mcpu=cortex-m7 -mfloat-abi=hard -mfpu=fpv5-d16",
        "UC_CPU_ARM_CORTEX_M7",
    ),
    Core(
        "cortex-m33",
        "arm",
        "-target thumb-freestanding-eabihf -mcpu=cortex_m33+dsp+fp_armv8d16sp",
        "-mthumb -mcpu=cortex-m33 -mfloat-abi=hard -mfpu=fpv5-sp-d16",
        "UC_CPU_ARM_CORTEX_M33",
    ),
    Core(
        "rv32imc",
        "riscv",
        "-target riscv32-freestanding-none -mcpu=generic_rv32+m+c",
        "-march=rv32imc -mabi=ilp32",
        "UC_CPU_RISCV32_SIFIVE_E31",
    ),
)

CORES = {
    core.name: core
    for core in (*BUNDLED_CORES, Core("atmega328p", "avr", long_multiply=False, flash=32 << 10, ram=2 << 10))
}
HOST = CORES["host"]
DEFAULT_CORE = "cortex-m0"


def core_named(name: str) -> Core:
    if name not in CORES:
        raise InputError(f"unknown target {name!r}: choose from {', '.join(CORES)}")
    return CORES[name]


def work_unit(name: str) -> str:
    """What a step's cost counts on that core. Only the AVR's simulator knows cycles."""
    is_avr = name in CORES and CORES[name].architecture == "avr"
    return "cycles" if is_avr else "instructions"

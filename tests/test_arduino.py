"""The example sketch on an Uno, and behind the Mega's stock bootloader in simavr and in simulated time."""

import subprocess
from pathlib import Path

import pytest
import serial
from plant2c import Device, HostBuild, LinkError
from plant2c.targets import link
from plants import run
from qemu_boards import BOARDS

ARDUINO = Path("/usr/share/arduino/hardware/arduino/avr")
SIMAVR = Path("/usr/include/simavr")
BOOTLOADER = ARDUINO / "bootloaders/stk500v2/stk500boot_v2_mega2560.hex"
BOOTLOADER_ADDRESS = 0x3E000
BYTE_SECONDS = 2e-4  # twice what one takes at 115,200 baud
NO_BYTE = -1

pytestmark = [
    pytest.mark.program("avr-g++"),
    pytest.mark.program("gcc"),
    pytest.mark.path(ARDUINO),
    pytest.mark.path(SIMAVR),
]


def build_sketch(chip, variant, export, folder):
    core = ARDUINO / "cores/arduino"
    flags = [f"-mmcu={chip}", "-Os", "-DF_CPU=16000000L", "-DDECIMAL_DIG=9"]
    flags += ["-ffunction-sections", "-fdata-sections"]
    flags += [f"-I{core}", f"-I{ARDUINO}/variants/{variant}", f"-I{export}/src"]
    c_files = [core / "wiring.c", core / "hooks.c", *export.glob("src/*.c")]
    run("avr-gcc", *flags, "-std=gnu11", "-c", *c_files, cwd=folder)
    flags += ["-std=gnu++11", "-fno-exceptions", "-Wl,--gc-sections"]
    cpp_files = [
        core / f"{name}.cpp" for name in ("main", "HardwareSerial", "HardwareSerial0", "Print", "abi")
    ]
    sketch = ["-x", "c++", "-include", "Arduino.h", BOARDS / "arduino/link_sketch/link_sketch.ino"]
    run("avr-g++", *flags, *folder.glob("*.o"), *cpp_files, *sketch, "-o", "sketch.elf", cwd=folder)
    run("avr-objcopy", "-O", "binary", "-R", ".eeprom", "sketch.elf", "sketch.bin", cwd=folder)
    flash, data, bss = map(int, run("avr-size", folder / "sketch.elf").splitlines()[1].split()[:3])
    return flash, data + bss


class SimulatedMega:
    """Both a serial port and the link's clock. Opening it resets the board."""

    def __init__(self, folder):
        source = Path(__file__).with_name("simulated_mega.c")
        run("gcc", "-O2", f"-I{SIMAVR}", source, "-lsimavr", "-o", folder / "mega")
        run("avr-objcopy", "-I", "ihex", "-O", "binary", BOOTLOADER, folder / "boot.bin")
        sketch = (folder / "sketch.bin").read_bytes().ljust(BOOTLOADER_ADDRESS, b"\xff")
        (folder / "flash.bin").write_bytes(sketch + (folder / "boot.bin").read_bytes())
        self._command = [folder / "mega", folder / "flash.bin"]
        self._now = 0.0
        self._sent = b""

    def open(self, *_, **__):
        streams = {"stdin": subprocess.PIPE, "stdout": subprocess.DEVNULL, "stderr": subprocess.PIPE}
        self._process = subprocess.Popen(self._command, text=True, **streams)
        return self

    def close(self):
        self._process.communicate()

    def monotonic(self):
        return self._now

    def sleep(self, seconds, received=NO_BYTE):
        print(received, round(seconds * 1e6), file=self._process.stdin, flush=True)
        self._sent += bytes.fromhex(self._process.stderr.readline())
        self._now += seconds

    @property
    def in_waiting(self):
        return len(self._sent)

    def read(self, size):
        if not self._sent:
            self.sleep(0.01)
        data = self._sent[:size]
        self._sent = self._sent[size:]
        return data

    def write(self, data):
        for byte in data:
            self.sleep(BYTE_SECONDS, byte)


def test_the_sketch_builds_for_an_uno(n_folder, tmp_path):
    flash, ram = build_sketch("atmega328p", "standard", n_folder, tmp_path)
    assert flash < 10_000 and ram < 600


def test_the_link_lets_the_megas_bootloader_start_the_sketch(n_folder, tmp_path, monkeypatch):
    build_sketch("atmega2560", "mega", n_folder, tmp_path)
    mega = SimulatedMega(tmp_path)
    monkeypatch.setattr(serial, "serial_for_url", mega.open)
    monkeypatch.setattr(link, "time", mega)
    with Device(n_folder, "COM3") as device, HostBuild(n_folder) as host:
        assert [device.step(0.3) for _ in range(3)] == [host.step(0.3) for _ in range(3)]

    # Without the silence, the bootloader is still running when the sketch would have answered.
    monkeypatch.setattr(link, "PATIENCE", link.BOOT_SECONDS)
    monkeypatch.setattr(link, "BOOT_SECONDS", 0.0)
    with pytest.raises(LinkError, match="silent"):
        Device(n_folder, "COM3")

"""Every kind of export under compilers other than the bundled one, or under stand-ins for them."""

import re
import subprocess
import zlib
from functools import cache
from pathlib import Path

import pytest
from export_kinds import KINDS, write_kind
from plant2c.targets import cobs, link
from plants import run

CORTEX_M4 = "-mthumb -mcpu=cortex-m4 -mfloat-abi=hard -mfpu=fpv4-sp-d16"
CHECK = "-std=c99 -fsyntax-only -Wall -Wextra -Werror"

# TI's C2000 has a char of 16 bits, and so no type of 8. This header comes before the compiler's own.
WIDE_BYTES = """
#ifndef WIDE_BYTES
#define WIDE_BYTES
#include_next <stdint.h>
#define uint_least8_t uint16_t
#define int_least8_t int16_t
#pragma GCC poison uint8_t int8_t
#endif
"""

COMPILERS = {
    # Its optimisers are slow, and find no faults. Its double is a float, which it says in warning 93.
    "sdcc": "sdcc -mmcs51 --model-large --std-c99 -S --disable-warning 93 --no-peep --nogcse "
    "--nolospre --noinvariant --noinduction",
    "esp8266": f"xtensa-lx106-elf-gcc -ffreestanding {CHECK}",
    "avr-gcc-5": f"avr-gcc -mmcu=atmega2560 {CHECK}",
    "like-c2000": f"avr-gcc -mmcu=atmega2560 {CHECK} -I{{wide_bytes}}",
    "like-gcc-7": f"arm-none-eabi-gcc {CORTEX_M4} {CHECK} -U__GNUC__ -D__GNUC__=7 "
    "-D__builtin_arm_usat=not_before_gcc_10 -D__builtin_arm_ssat=not_before_gcc_10",
    "like-armcc-5": f"arm-none-eabi-gcc {CORTEX_M4} {CHECK} -D__CC_ARM -D__asm__=no_gnu_assembly",
}


@pytest.fixture(scope="module")
def folder_of(tmp_path_factory):
    return cache(lambda kind: write_kind(kind, tmp_path_factory.mktemp(kind)))


@pytest.fixture(scope="module")
def wide_bytes(tmp_path_factory):
    folder = tmp_path_factory.mktemp("include")
    (folder / "stdint.h").write_text(WIDE_BYTES)
    return folder


def sources_in(folder):
    return [*sorted(folder.glob("src/*.c")), folder / "test/model_selftest.c"]


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize(
    "command",
    [
        pytest.param(command, id=name, marks=pytest.mark.program(command.split()[0]))
        for name, command in COMPILERS.items()
    ],
)
def test_it_compiles(command, kind, folder_of, wide_bytes):
    folder = folder_of(kind)
    words = [word.format(wide_bytes=wide_bytes) for word in command.split()]
    for source in sources_in(folder):
        run(*words, "-Isrc", source, cwd=folder)


@pytest.mark.program("clang")
@pytest.mark.parametrize("kind", KINDS)
def test_keils_default_of_no_nan_is_harmless_or_is_refused_with_its_cure(kind, folder_of):
    folder = folder_of(kind)
    like_armclang = ["clang", "-ffinite-math-only", *CHECK.split(), f"-I{folder}/src"]
    result = subprocess.run([*like_armclang, *sources_in(folder)], capture_output=True, text=True)
    if (folder / "src/p2c_float.h").exists():
        assert "-ffp-mode=full" in result.stderr
    else:
        assert result.returncode == 0, result.stderr


SAVE_AND_GREET = """
#include <stdio.h>
#include "model_link.h"

static void show(uint_least8_t byte) { printf("%x ", byte); }

int main(void)
{
    static model_link_t board;
    static uint_least8_t block[MODEL_SAVED_SIZE];
    const uint_least8_t hello[] = {HELLO};
    model_link_init(&board, show, NULL);
    for (size_t i = 0u; i < sizeof hello / sizeof hello[0]; i++) {
        model_link_receive(&board, hello[i]);
    }
    model_save(&board.model, block);
    for (size_t i = 0u; i < MODEL_SAVED_SIZE; i++) {
        show(block[i]);
    }
    return !model_restore(&board.model, block, MODEL_SAVED_SIZE);
}
"""


@pytest.mark.program("gcc")
def test_frames_and_saved_blocks_are_the_same_in_wider_bytes(folder_of, wide_bytes, tmp_path):
    request = bytes([link.HELLO, 0xF1, 0xF2, 0xF3, 0xF4, 0xF5, 0xF6])
    hello = cobs.encode(request + zlib.crc32(request).to_bytes(4, "little")) + b"\0"
    (tmp_path / "main.c").write_text(SAVE_AND_GREET.replace("HELLO", ", ".join(map(str, hello))))
    sources = folder_of("learner") / "src"
    outputs = []
    for flags in ([], [f"-I{wide_bytes}"]):
        run("gcc", *flags, f"-I{sources}", tmp_path / "main.c", sources / "model.c", "-o", tmp_path / "main")
        outputs.append(run(tmp_path / "main"))
    assert outputs[0] == outputs[1]
    assert "81 f1 f2 f3 f4 f5 f6" in outputs[0]


@pytest.mark.program("gcc")
def test_the_links_examples_compile_beside_the_posix_headers(folder_of, tmp_path):
    sources = folder_of("polynomial") / "src"
    for text in (Path(__file__).parents[1] / "docs/boards.md", sources / "model_link.h"):
        declaration = re.search(r"static model_link_t \w+;", text.read_text())[0]
        (tmp_path / "main.c").write_text(f'#include <unistd.h>\n#include "model_link.h"\n{declaration}\n')
        run("gcc", "-fsyntax-only", f"-I{sources}", tmp_path / "main.c")

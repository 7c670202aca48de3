"""The example firmware, under QEMU."""

import re
import socket
import subprocess
from contextlib import contextmanager
from pathlib import Path

from plant2c.targets.compilers import bundled_compiler
from plant2c.targets.cores import CORES

BOARDS = Path(__file__).parents[1] / "examples/boards"


@contextmanager
def qemu(board, folder, over_tcp=False):
    """The example firmware for a board, on an export. Gives the port, and the process."""
    image, core = folder / "firmware.elf", CORES["cortex-m0" if board == "microbit" else "cortex-m4f"]
    sources = [BOARDS / board / "main.c", *folder.glob("src/*.c")]
    bundled_compiler().firmware(
        core, sources, image, [f"-I{folder}/src", "-T", str(BOARDS / "firmware.ld"), "-Wl,-e,reset"]
    )
    command = ["qemu-system-arm", "-M", board, "-display", "none", "-monitor", "none", "-kernel", image]
    with socket.create_server(("127.0.0.1", 0)) as server:
        serial = [
            "-chardev",
            f"socket,id=line,fd={server.fileno()},server=on,wait=off,nodelay=on",
            "-serial",
            "chardev:line",
        ]
        command += serial if over_tcp else ["-serial", "pty"]
        process = subprocess.Popen(
            command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True, pass_fds=[server.fileno()]
        )
        url = f"socket://127.0.0.1:{server.getsockname()[1]}"
    with process:
        try:
            yield url if over_tcp else re.search(r"/dev/\S+", process.stdout.readline())[0], process
        finally:
            process.kill()

"""What only a Windows Python can show. Give it an empty folder. It also runs on Windows itself."""

import os
import subprocess
import sys
from pathlib import Path

WORK = Path(sys.argv[1])
TEMPORARY = WORK / "temp"
OUT = WORK / "my models"
LOG = Path(__file__).parents[2] / "examples/heater_train.csv"

IN_PYTHON = """
import sys
import fmpy
import numpy as np
import plant2c
from plant2c.targets.compilers import user_compiler

out, compiler = sys.argv[1:]
with plant2c.HostBuild(out) as build:
    expected = [build.step(60)[0][0] for _ in range(20)]
result = fmpy.simulate_fmu(out + "/model.fmu", stop_time=19, output_interval=1, start_values={"Drive": 60})
np.testing.assert_allclose(result["Temperature"], expected)

for quote in ("", '"'):
    found = user_compiler(quote + compiler + quote + r' -I"C:\\My Code"')
    assert found.own_flags == (r"-IC:\\My Code",), found
"""


def python(*arguments, status=0):
    """With the fault handler on, as it is under pytest and in joblib's workers."""
    result = subprocess.run(
        [sys.executable, "-X", "faulthandler", *map(str, arguments)],
        env=os.environ | {"TEMP": str(TEMPORARY), "TMP": str(TEMPORARY)},
        stdin=subprocess.DEVNULL,
        capture_output=True,
        text=True,
    )
    assert result.returncode == status, result.stdout + result.stderr
    assert "access violation" not in result.stderr, result.stderr
    assert "%|" not in result.stderr and "% |" not in result.stderr, result.stderr
    return result


def contents():
    return {path: path.read_bytes() for path in OUT.rglob("*") if path.is_file()}


def passed(check):
    print(f"passed: {check}", flush=True)


TEMPORARY.mkdir()
options = ["-u", "drive", "-y", "temperature", "--effort", "quick", "--jobs", "2", "--onnx", "--fmu"]
python("-m", "plant2c", "build", LOG, *options, "-o", OUT)
passed("build, with worker processes, ONNX and an FMU, and no false crash report")

compiler = WORK / "Program Files/gcc.bat"
compiler.parent.mkdir()
compiler.write_text("@echo arm-none-eabi\n")
python("-c", IN_PYTHON, OUT, compiler)
passed("HostBuild and the FMU agree, and a compiler's path may have spaces")

before = contents()
with (OUT / "report.html").open("rb"):
    refusal = python(
        "-m",
        "plant2c",
        "export",
        OUT / "model.json",
        "--name",
        "other",
        "--new-interface",
        "-o",
        OUT,
        status=2,
    )
assert "report.html" in refusal.stderr and contents() == before, refusal.stderr
passed("with the report open in another program, an export changes nothing")

python("-m", "plant2c", "verify", OUT)
passed("verify")

left = list(TEMPORARY.glob("plant2c*"))
assert not left, left
passed("nothing is left in the temporary folder")

"""What a command loads before it starts work. Each check needs a new interpreter."""

import os
import subprocess
import sys

SLOW_TO_IMPORT = {
    "bs4",
    "casadi",
    "control",
    "matplotlib",
    "onnx",
    "onnxruntime",
    "pandas",
    "scipy.linalg",
    "scipy.optimize",
    "scipy.signal",
    "scipy.sparse",
    "scipy.special",
    "unicorn",
}


def printed_by(program, **environment):
    command = [sys.executable, "-c", program]
    return subprocess.check_output(command, text=True, env=os.environ | environment).split()


def test_the_command_line_starts_without_slow_libraries():
    loaded = set(printed_by("import sys, plant2c.cli.main; print(*sys.modules)"))
    assert "plant2c.workflow.export" in loaded
    assert not loaded & SLOW_TO_IMPORT


def test_the_limit_on_threads_holds_for_a_library_that_is_first_used_under_it():
    program = """
from threadpoolctl import threadpool_info
from plant2c.fit.threads import one_thread

with one_thread():
    import scipy.linalg
    print(*(pool["num_threads"] for pool in threadpool_info()))
"""
    assert set(printed_by(program, OPENBLAS_NUM_THREADS="2", OMP_NUM_THREADS="2")) <= {"1"}

"""Loaded by every Windows Python that `run` starts: it hands zig's commands to Linux."""

import json
import os
import subprocess
import time
from pathlib import Path

_run = subprocess.run


def run(command, *arguments, **options):
    if isinstance(command, str) or Path(command[0]).name != "zig":
        return _run(command, *arguments, **options)
    draft = Path(os.environ["ZIG_REQUESTS"], f"{os.urandom(8).hex()}.new")
    draft.write_text(json.dumps(command[1:]))
    draft.rename(draft.with_suffix(".request"))
    answer = draft.with_suffix(".answer")
    while not answer.exists():
        time.sleep(0.02)
    return subprocess.CompletedProcess(command, *json.loads(answer.read_text()))


subprocess.run = run

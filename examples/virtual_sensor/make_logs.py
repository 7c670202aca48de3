"""Writes two logs of a simulated motor on a test bench, where its winding has a thermocouple too."""

from pathlib import Path

import numpy as np

SAMPLE_TIME = 5
ROOM = 22


def write(path, rows, seed):
    rng = np.random.default_rng(seed)
    current = np.repeat(rng.uniform(1, 10, rows).round(1), rng.integers(5, 40, rows))[:rows]
    winding = 60.0
    case = 45.0
    lines = ["time [s],Current [A],Case [C],Winding [C]"]
    for row, amperes in enumerate(current):
        readings = f"{case + rng.normal(0, 0.1):.2f},{winding + rng.normal(0, 0.1):.2f}"
        lines.append(f"{row * SAMPLE_TIME},{amperes},{readings}")
        for _ in range(10 * SAMPLE_TIME):
            difference = winding - case
            winding += (0.008 * amperes**2 - difference / 60) / 10
            case += (difference / 180 - (case - ROOM) / 240) / 10
    path.write_text("\n".join(lines) + "\n", encoding="utf-8", newline="\n")


if __name__ == "__main__":
    write(Path(__file__).with_name("bench_train.csv"), 1000, seed=1)
    write(Path(__file__).with_name("bench_test.csv"), 500, seed=2)

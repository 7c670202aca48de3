"""From an experiment to a controller on an emulated board, in closed loop with a simulated tank.

It needs qemu-system-arm.
"""

import numpy as np
import plant2c
from qemu_boards import qemu


class Tank:
    """A pump fills it, and it drains through a hole."""

    def __init__(self):
        self.level = 0.25
        self.leak = 0.0
        self._rng = np.random.default_rng(0)

    def measure(self):
        return self.level + self._rng.normal(0, 0.002)

    def run(self, pump):
        self.level += 0.1 * (pump / 100 - (1 + self.leak) * np.sqrt(self.level))


pump = plant2c.excite(u_min=10, u_max=100, hold=(5, 60), samples=2500).u[:, 0]
tank = Tank()
levels = []
for value in pump:
    levels.append(tank.measure())
    tank.run(value)

model = plant2c.Narx(y_lags=1, u_lags=1, delay=1).fit(pump, levels)
plant2c.mpc(model, "tank", u_min=20, u_max=95, rate=5, y_max=0.7, target="cortex-m4f")

with qemu("mps2-an386", "tank", over_tcp=True) as (port, _), plant2c.Device("tank", port) as board:
    tank = Tank()
    board.mpc_init(50, tank.measure())
    for setpoint, leak in ((0.5, 0), (0.15, 0), (0.15, 0.3)):
        tank.leak = leak
        for _ in range(120):
            (move,), status = board.mpc_step(tank.measure(), setpoint)
            tank.run(move)
        print(f"set point {setpoint}, leak {tank.leak}: level {tank.level:.3f}, pump {move:.1f}")

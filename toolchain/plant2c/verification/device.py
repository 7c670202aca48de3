"""An export's calls from Python, in engineering units: on a board, or on the host build."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any, Self

import numpy as np

from plant2c.control.program import Loop
from plant2c.data.record import Floats
from plant2c.data.schedule import Action
from plant2c.emit.folder import ExportFolder
from plant2c.emit.parts import Part
from plant2c.errors import InputError
from plant2c.files import PathLike
from plant2c.fixed.program import decode, encode
from plant2c.graph.ops import Status
from plant2c.targets.link import DEFAULT_BAUD, Link, Port, open_port
from plant2c.verification.board import Board, HostPort


class Calls:
    """The C's functions. Each takes one number for each channel."""

    def __init__(self, parts: Sequence[Part], port: Port, fingerprint: str) -> None:
        self._port, self._parts = port, parts
        try:
            link = Link(port, fingerprint)
        except BaseException:
            port.close()
            raise
        self._boards = [Board(link, part) for part in parts]
        self._has_taken_over = False
        self._u, self._y = len(parts[0].subject.inputs), len(parts[0].subject.outputs)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        self._port.close()

    def init(self) -> None:
        self._model(Action.RESET | Action.PAUSE, np.zeros(self._u), np.zeros(self._y))

    def init_at(self, u: Any, y: Any) -> None:
        self._model(Action.REST | Action.PAUSE, u, y)

    def step(self, u: Any = ()) -> tuple[Floats, Status]:
        return self._model(Action.STEP, u, np.zeros(self._y))

    def observe(self, u: Any, y_measured: Any) -> tuple[Floats, Status]:
        return self._model(Action.OBSERVE, u, y_measured)

    def learn(self, u: Any, y_measured: Any) -> tuple[Floats, Status]:
        if not self._parts[0].learns:
            raise InputError("this export does not learn: export it with --learn")
        return self._model(Action.OBSERVE | Action.LEARN, u, y_measured)

    def mpc_init(self, u_now: Any, y_now: Any) -> None:
        self._controller(Action.REST | Action.PAUSE, u_now, y_now, y_now)
        self._has_taken_over = True

    def mpc_step(self, y_measured: Any, setpoint: Any, u: Any = None) -> tuple[Floats, Status]:
        """Every input, with the new moves. `u` is needed only for its measured disturbances."""
        if self._loop().disturbances and u is None:
            raise InputError("this controller reads disturbances: give u, with every input")
        if not self._has_taken_over:
            raise InputError("call mpc_init first, so that the controller starts from the plant's inputs")
        return self._controller(Action.STEP, np.zeros(self._u) if u is None else u, setpoint, y_measured)

    def _loop(self) -> Loop:
        if not isinstance(loop := self._parts[-1].subject, Loop):
            raise InputError("this export has no controller: make it with `plant2c mpc`")
        return loop

    def _model(self, action: Action, u: Any, y: Any) -> tuple[Floats, Status]:
        return self._call(0, action, self._parts[0].subject.outputs, (u, self._u), (y, self._y))

    def _controller(self, action: Action, u: Any, setpoint: Any, y: Any) -> tuple[Floats, Status]:
        return self._call(
            1, action, self._loop().plant.inputs, (u, self._u), (setpoint, self._y), (y, self._y)
        )

    def _call(
        self, number: int, action: Action, replies: Any, *given: tuple[Any, int]
    ) -> tuple[Floats, Status]:
        values = [np.ravel(np.asarray(() if each is None else each, dtype=float)) for each, _ in given]
        if list(map(len, values)) != [count for _, count in given]:
            raise InputError(f"one sample has {self._u} inputs and {self._y} outputs")
        subject = self._parts[number].subject
        words = encode([*subject.inputs, *subject.outputs], np.concatenate(values)[None])
        answers = self._boards[number].play(np.array([action]), words)
        return decode(replies, answers.y)[0], Status(int(answers.status[0]))


class Device(Calls):
    """A board whose firmware serves the export's link.

    `port` is a name or a URL for pyserial, or an open port.
    """

    def __init__(self, folder: PathLike, port: str | Port, baud: int = DEFAULT_BAUD) -> None:
        manifest, parts, _ = ExportFolder(Path(folder)).parts()
        super().__init__(
            parts, open_port(port, baud) if isinstance(port, str) else port, manifest.fingerprint
        )


class HostBuild(Calls):
    """The folder's C, compiled for this computer."""

    def __init__(self, folder: PathLike) -> None:
        export = ExportFolder(Path(folder))
        manifest, parts, _ = export.parts()
        super().__init__(parts, HostPort(manifest.name, export.sources(manifest)), manifest.fingerprint)

"""The integer ONNX model's screening of its signals, with the bits of runtime_c/p2c_screen.h."""

from functools import reduce

from plant2c.emit.onnx_sheet import Sheet, Tensor
from plant2c.fixed.encoding import missing_word
from plant2c.fixed.program import Program
from plant2c.fixed.screening import Gate, gates_of


class Screening:
    """Its state follows the delay lines: the last inputs, the believed readings, and the suspect ones."""

    def __init__(self, sheet: Sheet, program: Program, u: Tensor, y_measured: Tensor, state: Tensor) -> None:
        self._sheet = sheet
        self._y_measured = y_measured
        self._gates = gates_of(program)
        self._missing = missing_word(program.signal_bits)
        inputs = len(program.inputs)
        outputs = len(program.outputs)
        first = sum(line.depth for line in program.lines)
        columns = [sheet.column(state, first + index) for index in range(inputs + 2 * outputs)]
        self._believed = columns[inputs : inputs + outputs]
        self._suspects = columns[inputs + outputs :]
        self.inputs = []
        """Each input, or the last one in place of a missing one."""
        for channel in range(inputs):
            word = sheet.column(u, channel)
            self.inputs.append(sheet.op("Where", self._is_present(word), word, columns[channel]))

    @property
    def state(self) -> list[Tensor]:
        return [*self.inputs, *self._believed, *self._suspects]

    def screen(self, channel: int, expected: Tensor) -> Tensor:
        """Whether to use this channel's measurement. It is called once for each."""
        sheet = self._sheet
        gate = self._gates[channel]
        reading = sheet.column(self._y_measured, channel)
        believed = self._believed[channel]
        suspect = self._suspects[channel]
        stands_still = self._is_near(reading, suspect, gate.least_motion)
        is_new = self._all(sheet.is_observing, self._is_present(reading), sheet.op("Not", stands_still))
        is_believed = self._all(is_new, self._is_believable(gate, reading, expected, believed, suspect))
        self._believed[channel] = sheet.op("Where", is_believed, reading, believed)
        rejected = sheet.op("Where", is_new, reading, suspect)
        self._suspects[channel] = sheet.op("Where", is_believed, self._missing, rejected)
        return is_believed

    def _is_believable(
        self, gate: Gate, reading: Tensor, expected: Tensor, believed: Tensor, suspect: Tensor
    ) -> Tensor:
        sheet = self._sheet
        is_possible = self._is_within(reading, gate.possible_low, gate.possible_high)
        is_familiar = self._is_within(reading, gate.familiar_low, gate.familiar_high)
        jump = sheet.op("Where", is_familiar, gate.familiar_jump, gate.jump)
        is_first = sheet.op("Not", self._is_present(believed))
        is_near = [self._is_near(reading, other, jump) for other in (expected, believed, suspect)]
        was_familiar = self._is_within(believed, gate.familiar_low, gate.familiar_high)
        goes_on = self._all(self._is_near(reading, believed, gate.jump), sheet.op("Not", was_familiar))
        return self._any(
            self._all(is_possible, self._any(is_first, *is_near)),
            self._all(sheet.op("Not", is_possible), goes_on),
        )

    def _is_present(self, word: Tensor) -> Tensor:
        return self._sheet.op("Less", self._missing, word)

    def _is_within(self, word: Tensor, low: int, high: int) -> Tensor:
        return self._all(self._sheet.op("Less", low - 1, word), self._sheet.op("Less", word, high + 1))

    def _is_near(self, reading: Tensor, other: Tensor, most: Tensor | int) -> Tensor:
        sheet = self._sheet
        is_above = sheet.op("Less", most, sheet.op("Sub", reading, other))
        is_below = sheet.op("Less", most, sheet.op("Sub", other, reading))
        return self._all(self._is_present(other), sheet.op("Not", self._any(is_above, is_below)))

    def _all(self, *conditions: Tensor) -> Tensor:
        return reduce(lambda a, b: self._sheet.op("And", a, b), conditions)

    def _any(self, *conditions: Tensor) -> Tensor:
        return reduce(lambda a, b: self._sheet.op("Or", a, b), conditions)

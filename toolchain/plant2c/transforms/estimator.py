"""From a model's graph to the graph of its estimator.

    inputs    the model's; each sensor's reading; for each sensor, 1 if the reading is new and else 0
    outputs   the estimates; the lower ends of their bands; the upper ends; the predictions; ALARM; STUCK

The last two are above 0 while their flags are up. The state holds the model's next state and the loads, under
the names that `Plant` gives them.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import reduce

import msgspec

from plant2c.data.record import Floats
from plant2c.data.signals import Signal, Span, symbols
from plant2c.graph import ops
from plant2c.graph.expressions import Step, Value
from plant2c.transforms.kalman import AGE_RATES, ALERT_AGE, Corrector, Forecast, Reading, advanced
from plant2c.transforms.monitor import Monitor, Watch
from plant2c.transforms.plant import Plant, PlantCopy, new_state

GROUPS = ("estimate", "low", "high", "predicted")
"""Of the graph's outputs. Each has one for every output of the model."""
FLAGS = ("alarm", "stuck")

SURPRISE_SAMPLES = 4
"""The time constant of the innovation's average."""

_LARGEST_SURPRISE = 4  # times its threshold, so that the average comes down quickly


@dataclass(frozen=True)
class Design:
    plant: Plant
    sensors: tuple[int, ...]
    """The outputs that are measured."""
    first: Floats
    """The state at a cold start."""
    persistence: float
    """The share of a load that is left after a step."""
    corrector: Corrector
    band: Floats
    """For each output, half the band's width in deviations of its error."""
    watch: Watch | None = None
    """Without one, no flag rises."""
    chases_loads: bool = True
    """Whether a surprise makes it alert."""


@dataclass(frozen=True)
class Probes:
    """Values inside the step, which tuning can have as the graph's extras."""

    states: Sequence[Value]
    operating_points: Sequence[Value]
    jacobian: Sequence[Value]
    free_run: Sequence[Value]
    """The monitor's outputs."""
    allowances: Sequence[Value]
    """For each sensor, the error that the alarm passes over."""


def estimator_graph(design: Design) -> ops.Graph:
    step, _ = estimator_step(design)
    return step.finish(memory=0)


def estimator_step(design: Design, tunes_warm_up: bool = False) -> tuple[Step, Probes]:
    """With `tunes_warm_up`, the watch's is only the longest, and the graph's parameter is the one in use."""
    plant = design.plant
    signals = plant.graph.outputs
    names = symbols(plant.graph.inputs, signals)[1]
    step = Step(*_signals(design))
    for channel in range(len(plant.graph.inputs)):
        step.input(channel)  # so that it is checked, even if the model ignores it
    readings = _readings(step, design)

    monitor = None
    stuck = [step.stack(0)]
    if watch := design.watch:
        warm_up = step.parameter("warm_up", watch.warm_up, frozen=not tunes_warm_up)
        monitor = Monitor(step, plant, design.first.tolist(), watch, warm_up)
        for place, (reading, limits) in enumerate(zip(readings, watch.sensors, strict=True)):
            name = names[reading.channel]
            expected = monitor.expected[reading.channel]
            monitor.watch(name, limits, reading.value, reading.is_used, expected)
            flag = monitor.stuck(
                name, signals[reading.channel], limits, reading.value, reading.is_used, expected
            )
            readings[place] = Reading(reading.channel, reading.value, reading.is_used.select(flag, 1) < 0.5)
            stuck.append(flag)

    copy = PlantCopy(step, plant, design.first.tolist())
    loads = [new_state(step, plant.load_name(load), plant.load_limits(load), 0) for load in plant.loads]
    amounts = [load.value for load in loads]
    age = new_state(step, "age", Span(0, len(AGE_RATES) - 1), 0)
    transition = copy.transition(amounts, design.corrector.differentiates)
    forecast = Forecast(
        names=[*names, *(slot.name for slot in plant.slots), *(load.name for load in loads)],
        z=[*transition.y, *transition.following, *(design.persistence * amount for amount in amounts)],
        x=[*copy.x, *amounts],
        drives=transition.drives,
        age=age.value,
    )
    correction = design.corrector.correct(step, forecast, readings)

    count = len(signals)
    following = copy.advance(correction.z[count : count + len(copy.x)])
    stuck_sensors = reduce(Value.__add__, stuck)
    corrected_loads = correction.z[count + len(copy.x) :]
    if design.watch and design.chases_loads:
        corrected_loads = _dropped_when_one_sticks(step, corrected_loads, stuck_sensors, len(readings))
    for load, value in zip(loads, corrected_loads, strict=True):
        load.advance(value)
    for channel, deviation in enumerate(correction.deviations):
        estimate = _hand_out(step, channel, correction.z[channel])
        _hand_out(step, count + channel, estimate - design.band[channel] * deviation)
        _hand_out(step, 2 * count + channel, estimate + design.band[channel] * deviation)
        _hand_out(step, 3 * count + channel, transition.y[channel])

    has_read = step.stack(0 if readings else 1)
    for reading in readings:
        has_read = reading.is_used.select(1, has_read)
    older = (has_read > 0.5).select(advanced(step, "age", age.value, AGE_RATES), age.value)
    alarm = monitor.finish(following, has_read) if monitor else step.stack(0)
    if design.watch and design.chases_loads:
        alert = older.minimum(ALERT_AGE)
        older = (alarm > 0.5).select(alert, older)
        for reading, limits in zip(readings, design.watch.sensors, strict=True):
            average = _innovation_average(
                step, names[reading.channel], reading, transition.y, limits.surprise
            )
            older = (abs(average) > limits.surprise).select(alert, older)
    age.advance(older)

    _hand_out(step, len(GROUPS) * count, alarm - 0.5)
    _hand_out(step, len(GROUPS) * count + 1, stuck_sensors - 0.5)
    free_run = monitor.expected if monitor else []
    allowances = monitor.allowances if monitor else []
    return step, Probes(copy.x, forecast.operating_points, correction.jacobian, free_run, allowances)


def _dropped_when_one_sticks(step: Step, loads: Sequence[Value], stuck: Value, sensors: int) -> list[Value]:
    """Until it was found out, the loads were chasing a frozen reading. Sound sensors find theirs again."""
    earlier = new_state(step, "stuck_sensors", Span(0, sensors), 0)
    has_just_stuck = earlier.advance(stuck) > earlier.value + 0.5
    return [has_just_stuck.select(0, load) for load in loads]


def _hand_out(step: Step, channel: int, value: Value) -> Value:
    """An output that no measurement is fed back to."""
    return step.value(ops.Output(channel, value.node))


def _signals(design: Design) -> tuple[list[Signal], list[Signal]]:
    graph = design.plant.graph
    input_names, output_names = symbols(graph.inputs, graph.outputs)

    def renamed(signal: Signal, name: str) -> Signal:
        return msgspec.structs.replace(signal, name=name)

    def flag(name: str) -> Signal:
        return Signal(name, Span(-1, 1), Span(-1, 1), mean=0, deviation=1, centre=0, whole=False)

    inputs = list(map(renamed, graph.inputs, input_names))
    inputs += [renamed(graph.outputs[each], f"{output_names[each]}_read") for each in design.sensors]
    inputs += [flag(f"{output_names[each]}_is_new") for each in design.sensors]
    outputs = [
        renamed(signal, f"{name}_{group}")
        for group in GROUPS
        for signal, name in zip(graph.outputs, output_names, strict=True)
    ]
    return inputs, outputs + [flag(f"{name}_flag") for name in FLAGS]


def _readings(step: Step, design: Design) -> list[Reading]:
    """They are raw inputs, since whoever screens them raises their flags."""
    graph = design.plant.graph
    readings = []
    for place, channel in enumerate(design.sensors, start=len(graph.inputs)):
        limits = graph.outputs[channel].limits
        value = step.value(ops.RawInput(place)).clip(limits.low, limits.high)
        readings.append(Reading(channel, value, step.value(ops.RawInput(place + len(design.sensors))) > 0.5))
    return readings


def _innovation_average(
    step: Step, name: str, reading: Reading, predicted: Sequence[Value], threshold: float
) -> Value:
    limit = _LARGEST_SURPRISE * threshold
    average = new_state(step, f"{name}_surprise", Span(-limit, limit), 0)
    moved = average.value + (reading.value - predicted[reading.channel] - average.value) / SURPRISE_SAMPLES
    return average.advance(reading.is_used.select(moved, average.value))

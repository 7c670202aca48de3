"""Networks in C: constant weights, and one call of the runtime for each layer."""

from plant2c.emit.network_slopes import BackwardPass
from plant2c.emit.scope import Array, FileScope, FunctionScope
from plant2c.emit.text import Statement, listed
from plant2c.fixed.program import Network
from plant2c.graph.layers import Layer, Lengths, lengths
from plant2c.graph.network_slopes import result_count


def network_statements(scope: FunctionScope, op: Network, name: str) -> list[Statement]:
    """They leave the network's results in the array `name`."""
    scope.file.headers.add("network")
    before, after = (["0"] * count * op.layers[0].width for count in op.layers[0].padding)
    operands = [scope.values[node].as_type(op.bits, "p2c_word_t") for node in op.operands]
    given = scope.claim("layer0")
    lines = listed(f"P2C_ALIGNED const p2c_word_t {given}", [*before, *operands, *after])
    sizes = lengths(op.layers, len(op.operands))
    backward = None
    if op.slope_shifts:
        scope.file.headers.add("network_slopes")
        backward = BackwardPass(op.layers, len(op.operands), scope.claim, op.slope_shifts)
    weights = []
    for number, (layer, size) in enumerate(zip(op.layers, sizes, strict=True), start=1):
        stem = _declare_layer(scope.file, layer, op.bits)
        weights.append(f"{stem}_weights")
        shape = scope.claim(f"shape{number}")
        arguments = f"{stem}_weights, {stem}_biases, &{shape}, {given}"
        lines += ["", f"const p2c_shape_t {shape} = {{{_shape_fields(layer, size, number > 1)}}};"]
        if number == len(op.layers):
            count = result_count(op.layers, len(op.operands), bool(op.slope_shifts))
            lines += [f"int32_t {name}[{count}];", f"p2c_dense({arguments}, {name});"]
        else:
            given = scope.claim(f"layer{number}")
            lines += _hidden_layer(op, number - 1, size, arguments, given, backward)
    if backward:
        lines += backward.lines(weights, name, "int32_t")
    return list(map(Statement, lines))


def _declare_layer(file: FileScope, layer: Layer[int], bits: int) -> str:
    kind = "Complex" if layer.is_complex else "Real"
    return file.declare(
        "layer",
        f"{kind} filters: each is {layer.kernel} places of {layer.width} words.",
        Array("_weights", "p2c_word_t", layer.weights, 12 if bits == 16 else 8, is_aligned=True),
        Array("_biases", "p2c_total_t", layer.biases, 8 if bits == 16 else 4),
    )


def _shape_fields(layer: Layer[int], size: Lengths, is_rectified: bool) -> str:
    fields = {
        "positions": size.summed,
        "width": layer.width,
        "taps": layer.taps,
        "sums": len(layer.biases),
        "shift": layer.shift,
    }
    sizes = ", ".join(f".{field} = {value}u" for field, value in fields.items())
    return f"{sizes}, .is_rectified = {str(is_rectified).lower()}"


def _hidden_layer(
    op: Network, index: int, size: Lengths, arguments: str, made: str, backward: BackwardPass | None
) -> list[str]:
    """It fills the array `made`, with the zeros that the next layer wants at each end."""
    layer = op.layers[index]
    sums = len(layer.biases)
    lead, trail = (count * sums for count in op.layers[index + 1].padding)
    first = f"&{made}[{lead}]" if lead else made
    end = lead + size.kept * sums
    convolve = "p2c_convolve_complex" if layer.is_complex else "p2c_convolve"
    lines = [
        f"P2C_ALIGNED p2c_word_t {made}[{max(end + trail, lead + size.summed * sums)}];",
        f"{convolve}({arguments}, {first});",
    ]
    if backward:
        lines += backward.noting(index, first)
    if layer.pooled:
        lines.append(f"p2c_pool({first}, {size.summed}u, {sums}u, {layer.pooled}u);")
    if lead:
        lines.append(f"p2c_pad(&{made}[0], {lead}u);")
    if trail:
        lines.append(f"p2c_pad(&{made}[{end}], {trail}u);")
    return lines

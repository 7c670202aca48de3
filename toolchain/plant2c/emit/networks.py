"""Networks in C: constant weights, and one call of the runtime for each layer."""

from collections.abc import Mapping

from plant2c.emit.sums import Local
from plant2c.emit.text import Names, Statement, listed
from plant2c.fixed.program import Network
from plant2c.graph.layers import Layer, lengths


def network_statements(
    op: Network,
    name: str,
    locals_: Mapping[int, Local],
    names: Names,
    arrays: dict[Layer[int], str],
    model_name: str,
) -> list[Statement]:
    """They leave the network's outputs in the array `name`."""
    before, after = (["0"] * count * op.layers[0].width for count in op.layers[0].padding)
    words = [*before, *(locals_[node].as_type(op.bits, "p2c_word_t") for node in op.operands), *after]
    given = names.claim("layer0")
    lines = listed(f"P2C_ALIGNED const p2c_word_t {given}", words)
    for number, (layer, length) in enumerate(
        zip(op.layers, lengths(op.layers, len(op.operands)), strict=True), start=1
    ):
        stem, sums = arrays.setdefault(layer, f"{model_name}_layer{len(arrays) + 1}"), len(layer.biases)
        shape, made = names.claim(f"shape{number}"), names.claim(f"layer{number}")
        sizes = {
            "positions": length.summed,
            "width": layer.width,
            "taps": layer.taps,
            "sums": sums,
            "shift": layer.shift,
        }
        fields = ", ".join(f".{field} = {value}u" for field, value in sizes.items())
        arguments = f"{stem}_weights, {stem}_biases, {shape}, {given}"
        lines += ["", f"const p2c_shape_t {shape} = {{{fields}}};"]
        if number == len(op.layers):
            lines += [f"int32_t {name}[{sums}];", f"p2c_dense({arguments}, {name});"]
            break
        lead, trail = (count * sums for count in op.layers[number].padding)
        first, end = f"&{made}[{lead}]" if lead else made, lead + length.kept * sums
        lines.append(f"P2C_ALIGNED p2c_word_t {made}[{max(end + trail, lead + length.summed * sums)}];")
        lines.append(f"p2c_convolve{'_complex' * layer.is_complex}({arguments}, {first});")
        lines += [f"p2c_pool({first}, {length.summed}u, {sums}u, {layer.pooled}u);"] * bool(layer.pooled)
        lines += [
            f"p2c_pad(&{made}[{start}], {count}u);" for start, count in ((0, lead), (end, trail)) if count
        ]
        given = made
    return list(map(Statement, lines))

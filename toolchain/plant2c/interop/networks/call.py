"""One node of the file, with its operands."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import onnx
from numpy.typing import NDArray

from plant2c.graph.expressions import Value
from plant2c.interop.networks.sheet import Sheet, Tensor


@dataclass(frozen=True)
class Call:
    sheet: Sheet
    node: onnx.NodeProto
    operands: Sequence[Tensor | None]
    opsets: dict[str, int]

    def has(self, place: int) -> bool:
        return place < len(self.operands) and self.operands[place] is not None

    def value(self, place: int = 0) -> Value:
        operand = self.operands[place]
        if operand is None:
            raise ValueError(f"its input {place + 1} is missing")
        return self.sheet.value(operand)

    def constant(self, place: int) -> NDArray[Any]:
        operand = self.operands[place]
        if not isinstance(operand, np.ndarray):
            raise ValueError(f"its input {place + 1} must not depend on the signals")
        return operand.astype(float) if operand.dtype.kind == "f" else operand

    def attribute(self, name: str, default: Any = None) -> Any:
        """Its text is decoded."""
        for attribute in self.node.attribute:
            if attribute.name == name:
                return _decoded(onnx.helper.get_attribute_value(attribute))
        return default

    def setting(self, place: int, name: str, default: Any = None) -> Any:
        """What later versions of an operator take as an input, and earlier ones as an attribute."""
        return self.constant(place).tolist() if self.has(place) else self.attribute(name, default)


def _decoded(value: Any) -> Any:
    if isinstance(value, list):
        return list(map(_decoded, value))
    return value.decode() if isinstance(value, bytes) else value

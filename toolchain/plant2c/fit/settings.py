"""A family's settings. Each is declared once, and its check and its command-line option follow from that."""

from collections.abc import Sequence
from dataclasses import dataclass, field, fields
from numbers import Integral, Real
from typing import Any

from plant2c.errors import InputError


def whole_number(name: str, value: Any, low: int, high: int) -> int:
    if not isinstance(value, Integral) or not low <= int(value) <= high:
        raise InputError(f"{name} must be a whole number from {low} to {high:,}, not {value!r}")
    return int(value)


def real_number(name: str, value: Any, low: float, high: float) -> float:
    if not isinstance(value, Real) or not low <= float(value) <= high:
        raise InputError(f"{name} must be a number from {low:g} to {high:g}, not {value!r}")
    return float(value)


@dataclass(frozen=True)
class Setting:
    kind: type
    """One of int, float, str and bool; or list, for whole numbers that the family checks itself."""
    default: Any
    help: str | None
    """Without it the setting has no option, and is for Python alone."""
    within: tuple[Any, Any] | None
    choices: Sequence[str] | None

    def check(self, name: str, value: Any) -> None:
        if value is None and self.default is None:
            return
        if self.choices and value not in self.choices:
            raise InputError(f"unknown {name} {value!r}: choose from {', '.join(self.choices)}")
        if self.within:
            number = whole_number if self.kind is int else real_number
            number(name, value, *self.within)


def setting(
    kind: type,
    default: Any = None,
    *,
    help: str | None = None,
    within: tuple[float, float] | None = None,
    choices: Sequence[str] | None = None,
) -> Any:
    """A field of a family. One that is left at None is chosen by the fit."""
    return field(default=default, metadata={Setting: Setting(kind, default, help, within, choices)})


def settings_of(family: Any) -> dict[str, Setting]:
    return {each.name: each.metadata[Setting] for each in fields(family) if Setting in each.metadata}

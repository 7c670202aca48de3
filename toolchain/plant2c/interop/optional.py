"""Libraries that come with an extra."""

from importlib import import_module
from typing import Any

from plant2c.errors import InputError


def library(name: str) -> Any:
    try:
        return import_module(name)
    except ImportError as error:
        raise InputError(
            f"this needs the package {name}: install it, or plant2c with the extra [{name}]"
        ) from error

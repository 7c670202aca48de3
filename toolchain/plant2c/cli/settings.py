"""The options that are settings of a family. They are made from what each family declares."""

from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any

import click

from plant2c.fit.settings import Setting, settings_of

_METAVARS = {int: "N", float: "V", Path: "FILE"}


def options_of(families: Iterable[type], list_type: "click.ParamType[Any]") -> list[Callable[..., Any]]:
    """Families share the option of a setting with the same name. One that is not given is None."""
    declared: dict[str, list[Setting]] = {}
    for family in families:
        for name, setting in settings_of(family).items():
            if setting.help:
                declared.setdefault(name, []).append(setting)
    return [_option(name, settings, list_type) for name, settings in declared.items()]


def _option(name: str, settings: list[Setting], list_type: "click.ParamType[Any]") -> Callable[..., Any]:
    first = settings[0]
    flag = f"--{name.replace('_', '-')}"
    if first.kind is bool and first.default is False:
        return click.option(flag, is_flag=True, default=None, help=first.help)
    if first.kind is bool:
        default = "chosen" if first.default is None else "on"
        return click.option(
            f"{flag}/--no-{flag[2:]}", default=None, help=f"{first.help}  [default: {default}]"
        )

    text = first.help
    if first.default is not None and all(setting.default == first.default for setting in settings):
        text = f"{text}  [default: {first.default}]"
    if first.choices:
        choices = dict.fromkeys(choice for setting in settings for choice in setting.choices or ())
        return click.option(flag, type=click.Choice(list(choices)), help=text)
    kind = list_type if first.kind is list else first.kind
    return click.option(flag, type=kind, metavar=_METAVARS.get(first.kind), help=text)

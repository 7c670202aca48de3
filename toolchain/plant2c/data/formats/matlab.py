"""MATLAB files. SciPy and h5py read arrays and structs; tables and other objects need mat-io."""

import io
import tempfile
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from plant2c.data.formats.arrays import Series
from plant2c.data.formats.instruments import Variables, hdf5
from plant2c.data.formats.libraries import optional
from plant2c.data.units import SECONDS_IN

# Where Simulink's containers keep what they contain. These names are left out of a signal's path.
_CONTAINERS = ("Data", "Storage_", "Elements", "Values", "Members_", "any")
_BOOKKEEPING = ("Metadata", "SimulationMetadata", "BlockPath", "PortIndex", "ErrorMessage")
_HDF5_SIGNATURE = b"\x89HDF"
_HEADER_BYTES = 512


def matlab(label: str, content: bytes) -> Variables:
    import scipy.io

    if content.startswith(_HDF5_SIGNATURE, _HEADER_BYTES):  # version 7.3
        if b"#subsystem#" not in content:  # where the objects are
            return hdf5(label, content)
    else:
        variables = scipy.io.loadmat(io.BytesIO(content), simplify_cells=True)
        if "__function_workspace__" not in variables:  # likewise
            return _tree(variables)
    matio = optional("matio", "matlab", label)
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "log.mat")  # it takes only a path, and this log may have come from an archive
        path.write_bytes(content)
        return _tree(matio.load_from_mat(str(path), add_table_attrs=True))


def _tree(value: Any, outer: frozenset[int] = frozenset()) -> Any:
    """Objects, structs and cells as dictionaries and lists, with a `Series` for each timed signal.

    `outer` identifies the objects that contain this one, since they may refer to each other in a circle.
    """
    if id(value) in outer:
        return None
    if hasattr(value, "columns"):
        units = value.attrs.get("VariableUnits") or value.attrs.get("varUnits") or []
        headings = {
            name: f"{name} [{unit}]" for name, unit in zip(value.columns, units, strict=False) if unit
        }
        return value.rename(columns=headings)
    if isinstance(getattr(value, "properties", None), Mapping):
        return _object(value.properties, outer | {id(value)})
    if isinstance(value, Mapping):
        fields = {name: _tree(inner, outer) for name, inner in value.items() if not name.startswith("__")}
        return _structure_with_time(fields) or fields
    if isinstance(value, np.ndarray) and value.dtype.names:
        value = [{name: item[name] for name in value.dtype.names} for item in value.ravel()]
    elif isinstance(value, np.ndarray) and value.dtype.kind == "O":
        value = list(value.ravel())
    if isinstance(value, list):
        items = [_tree(item, outer) for item in value]
        is_lone = len(items) == 1 and not (isinstance(items[0], Series) and items[0].name)
        return items[0] if is_lone else _by_name(items)
    if isinstance(value, np.ndarray) and value.size == 1 and value.dtype.kind in "biufUT":
        return value.item()
    return value


def _object(properties: Mapping[str, Any], outer: frozenset[int]) -> Any:
    fields = {name: _tree(value, outer) for name, value in properties.items() if name not in _BOOKKEEPING}
    contents: Any
    if "TimeInfo" in fields:
        contents = _timeseries(fields)
    else:
        contents = next((fields[name] for name in _CONTAINERS if _has_signals(fields.get(name))), fields)
    name = fields.get("Name")
    if not isinstance(name, str) or name in ("", "unnamed"):
        return contents
    if isinstance(contents, Series):
        return replace(contents, name=name)
    is_bus = contents is fields.get("Values")
    return {name: contents} if is_bus else contents


def _has_signals(value: Any) -> bool:
    return isinstance(value, Series | dict | list) or hasattr(value, "columns")


def _by_name(items: list[Any]) -> Any:
    """The elements of a Simulink dataset go by their names, or else by their places."""
    if not any(isinstance(item, Series) or hasattr(item, "columns") for item in items):
        are_texts = bool(items) and all(isinstance(item, str) for item in items)
        return np.array(items) if are_texts else items
    named: Variables = {}
    for place, item in enumerate(items, start=1):
        name = item.name if isinstance(item, Series) else ""
        named[name if name and name not in named else f"{name or 'signal'}{place}"] = item
    return named


def _timeseries(fields: Variables) -> Series:
    """Even times are saved as a start and an increment."""
    clock = fields["TimeInfo"]
    listed = (np.ravel(times) for times in (clock.get("Time_"), fields.get("Time_")) if times is not None)
    times = next((times for times in listed if times.size), None)
    if times is None:
        times = clock.get("Start_", 0) + clock.get("Increment_", 1) * np.arange(int(clock.get("Length", 0)))
    about = fields.get("DataInfo")
    unit = _unit(about) if isinstance(about, dict) else ""
    return Series(fields.get("Data_"), times * SECONDS_IN.get(_unit(clock), 1.0), unit)


def _unit(about: Variables) -> str:
    """Simulink saves a unit as an object with a name."""
    unit = about.get("Units")
    return _text(unit.get("Name") if isinstance(unit, dict) else unit)


def _structure_with_time(fields: Variables) -> Any:
    """What a Simulink scope saves: `time`, and `signals` that each have `values` and a `label`."""
    signals = fields.get("signals")
    signals = signals if isinstance(signals, list) else [signals]
    if (
        "time" not in fields
        or not signals
        or not all(isinstance(each, dict) and "values" in each for each in signals)
    ):
        return None
    times = np.ravel(fields["time"])
    series = [
        Series(each["values"], times if times.size else None, name=_text(each.get("label")))
        for each in signals
    ]
    # The plain fields stay too, so that `values` and `time` can be asked for by those names.
    timed = [signal | {"values": each} for signal, each in zip(signals, series, strict=True)]
    plain = fields | {"signals": timed if len(timed) > 1 else timed[0]}
    return plain | {each.name: each for each in series if each.name}


def _text(value: Any) -> str:
    return value if isinstance(value, str) else ""

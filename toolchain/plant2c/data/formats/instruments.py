"""Binary logs, each as a tree of named arrays for `read_variables`."""

import contextlib
import gc
import io
import sys
from collections import defaultdict
from typing import Any

import numpy as np

from plant2c.data.formats.arrays import Series
from plant2c.data.formats.libraries import opened_zip, optional, require_within_limit

Variables = dict[str, Any]

_MICROSECOND = 1e-6


def numpy_array(label: str, content: bytes) -> Variables:
    return {"column": np.load(io.BytesIO(content), allow_pickle=False)}


def numpy_archive(label: str, content: bytes) -> Variables:
    opened_zip(label, content).close()
    return dict(np.load(io.BytesIO(content), allow_pickle=False))


def hdf5(label: str, content: bytes) -> Variables:
    """MATLAB's version 7.3 is HDF5 too, with its matrices transposed."""
    h5py = optional("h5py", "hdf5", label)
    variables: Variables = {}
    sizes = []

    def gather(path: str, node: Any) -> None:
        # Other datasets take their contents from files that the user did not name.
        if not isinstance(node, h5py.Dataset) or node.external or node.is_virtual or path.startswith("#"):
            return
        matlab_class = node.attrs.get("MATLAB_class")
        if matlab_class in (b"char", b"cell") or "MATLAB_empty" in node.attrs:
            return
        sizes.append(node.nbytes)
        require_within_limit(label, sum(sizes))
        *groups, name = path.split("/")
        branch = variables
        for group in groups:
            branch = branch.setdefault(group, {})
        unit = node.attrs.get("unit", node.attrs.get("units", ""))
        values = np.transpose(node[()]) if matlab_class else node[()]
        branch[name] = Series(values, unit=unit.decode() if isinstance(unit, bytes) else str(unit))

    with h5py.File(io.BytesIO(content)) as file:
        file.visititems(gather)
    return variables


def tdms(label: str, content: bytes) -> Variables:
    """National Instruments' format. A waveform has a start and an increment in place of times."""
    file = optional("nptdms", "tdms", label).TdmsFile.read(io.BytesIO(content))
    variables: Variables = defaultdict(dict)
    for group in file.groups():
        for channel in group.channels():
            settings = channel.properties
            times = None
            if settings.get("wf_increment") and not _has_time_channel(group):
                times = settings.get("wf_start_offset", 0) + settings["wf_increment"] * np.arange(
                    len(channel)
                )
                if "wf_start_time" in settings:
                    times += (settings["wf_start_time"] - _first_start(file)) / np.timedelta64(1, "s")
            variables[group.name][channel.name] = Series(channel[:], times, settings.get("unit_string", ""))
    return variables


def _has_time_channel(group: Any) -> bool:
    """LabVIEW gives plain arrays an increment of 1, which must not hide the times beside them."""
    return any(
        channel.dtype.kind == "M" or channel.name.casefold().startswith("time")
        for channel in group.channels()
    )


def _first_start(file: Any) -> Any:
    channels = (channel for group in file.groups() for channel in group.channels())
    return next(each.properties["wf_start_time"] for each in channels if "wf_start_time" in each.properties)


def mdf(label: str, content: bytes) -> Variables:
    """ASAM's format, from vehicles and test benches. Samples that it marks as invalid are left out."""
    variables: Variables = defaultdict(dict)
    with _opened_mdf(optional("asammdf", "mdf", label), content) as file:
        for signal in file.iter_channels():
            valid = signal.validate()
            group = f"group{signal.group_index + 1}"
            variables[group][signal.name] = Series(valid.samples, valid.timestamps, signal.unit)
    return variables


def _opened_mdf(asammdf: Any, content: bytes) -> Any:
    """After a damaged file, asammdf's half-built object would print a traceback when it is collected."""
    try:
        return asammdf.MDF(io.BytesIO(content))
    except Exception as error:
        cause = str(error)
    hook = sys.unraisablehook
    sys.unraisablehook = lambda _: None
    try:
        gc.collect()
    finally:
        sys.unraisablehook = hook
    raise ValueError(cause)


def ulog(label: str, content: bytes) -> Variables:
    """PX4's format. A topic's later instances are numbered, as in sensor_gyro_1."""
    pyulog = optional("pyulog", "ulog", label)
    with contextlib.redirect_stdout(io.StringIO()):  # it prints its warnings, which would spoil --json
        topics = pyulog.ULog(io.BytesIO(content)).data_list
    variables = {}
    for topic in topics:
        fields = dict(topic.data)
        times = fields.pop("timestamp") * _MICROSECOND
        name = f"{topic.name}_{topic.multi_id}" if topic.multi_id else topic.name
        variables[name] = {field: Series(values, times) for field, values in fields.items()}
    return variables

"""Opening an ONNX file that anyone may have written."""

from collections.abc import Iterator
from pathlib import Path

import onnx
from google.protobuf.message import DecodeError  # type: ignore[import-untyped]

from plant2c.errors import InputError

MAX_FILE_BYTES = 16 << 20
"""Of the file, and likewise of the weights that it keeps in other files."""
MAX_NODES = 20_000


def read_model(path: Path) -> onnx.ModelProto:
    """With all its weights inside it."""
    content = _contents(path)
    try:
        model = onnx.load_model_from_string(content)
    except DecodeError as error:
        raise InputError(f"{path} is not an ONNX file, or is cut short") from error
    if (count := len(all_nodes(model.graph))) > MAX_NODES:
        raise InputError(f"{path} has {count:,} nodes, and the limit is {MAX_NODES:,}")
    if not model.graph.output:
        raise InputError(f"{path} is not an ONNX file, or its network has no output")
    attributes = [attribute for node in all_nodes(model.graph) for attribute in node.attribute]
    has_sparse_constants = any(each.HasField("sparse_tensor") or each.sparse_tensors for each in attributes)
    if has_sparse_constants or any(graph.sparse_initializer for graph in _graphs(model.graph)):
        raise InputError(f"{path} has sparse weights, which plant2c does not read")
    del model.functions[:]  # a node that calls one is refused by its name
    _load_external_data(model, path)
    return model


def require_valid(model: onnx.ModelProto, path: Path) -> None:
    try:
        onnx.checker.check_model(model)
    except (onnx.checker.ValidationError, ValueError) as error:
        raise InputError(f"{path} is not valid ONNX: {first_line(error)}") from error


def first_line(error: Exception) -> str:
    return (str(error).strip().splitlines() or [type(error).__name__])[0][:200]


def _contents(path: Path) -> bytes:
    try:
        if not path.is_file():
            raise InputError(f"cannot read {path}: there is no such file")
        if path.stat().st_size > MAX_FILE_BYTES:
            raise InputError(f"{path} is larger than the limit of {MAX_FILE_BYTES >> 20} MB")
        return path.read_bytes()
    except OSError as error:
        raise InputError(f"cannot read {path}: {error.strerror}") from error


def _graphs(graph: onnx.GraphProto) -> Iterator[onnx.GraphProto]:
    """It, and those inside its nodes. Protobuf refuses deep nesting."""
    yield graph
    for node in graph.node:
        for attribute in node.attribute:
            for inner in [attribute.g] if attribute.HasField("g") else attribute.graphs:
                yield from _graphs(inner)


def all_nodes(graph: onnx.GraphProto) -> list[onnx.NodeProto]:
    return [node for each in _graphs(graph) for node in each.node]


def _tensors(graph: onnx.GraphProto) -> Iterator[onnx.TensorProto]:
    for each in _graphs(graph):
        yield from each.initializer
    for node in all_nodes(graph):
        for attribute in node.attribute:
            yield attribute.t
            yield from attribute.tensors


def _load_external_data(model: onnx.ModelProto, path: Path) -> None:
    """PyTorch puts the weights in MODEL.onnx.data. The model names that file, so it could name any other."""
    files: dict[str, bytes] = {}
    total = 0
    for tensor in _tensors(model.graph):
        if tensor.data_location != onnx.TensorProto.EXTERNAL:
            continue
        entries = {entry.key: entry.value for entry in tensor.external_data}
        name = entries.get("location", "")
        if name not in files:
            files[name] = _contents(_file_beside(path, name))
        numbers = [entries.get("offset", "0"), entries.get("length", str(len(files[name])))]
        if not all(number.isdecimal() and len(number) < 20 for number in numbers):
            raise InputError(f"{path} is not valid ONNX: it does not say where in {name!r} its weights are")
        offset, length = map(int, numbers)
        tensor.raw_data = files[name][offset : offset + length]
        tensor.data_location = onnx.TensorProto.DEFAULT
        del tensor.external_data[:]
        total += len(tensor.raw_data)
        if max(total, sum(map(len, files.values()))) > MAX_FILE_BYTES:
            raise InputError(f"the weights of {path} are larger than the limit of {MAX_FILE_BYTES >> 20} MB")


def _file_beside(path: Path, name: str) -> Path:
    is_plain = isinstance(name, str) and name and name[0] != "." and not set(name) & set("/\\:\0")
    if not is_plain or (path.parent / name).is_symlink():
        raise InputError(
            f"{path} keeps its weights in {name!r}. plant2c reads them only from a plain file beside the "
            "model, and follows no path or link"
        )
    return path.parent / name

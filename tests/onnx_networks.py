"""Networks in the nodes that PyTorch, tf2onnx and skl2onnx write, with random weights."""

import numpy as np
import onnx
import onnxruntime
from onnx import TensorProto, helper


class Net:
    """Adds nodes one after another. An array among a node's inputs becomes a weight."""

    def __init__(self, opset=17, prefix="", **inputs):
        self._prefix = prefix
        self.rng = np.random.default_rng(0)
        self._opset = opset
        self._inputs = inputs
        self._nodes = []
        self._weights = []

    def random(self, *shape):
        return self.rng.normal(0, 0.4, shape)

    def __call__(self, operator, *inputs, outputs=1, name=None, domain="", **attributes):
        names = [name] if name else [f"{self._prefix}t{len(self._nodes)}_{place}" for place in range(outputs)]
        self._nodes.append(
            helper.make_node(operator, map(self._named, inputs), names, domain=domain, **attributes)
        )
        return names[0] if outputs == 1 else names

    def _named(self, operand):
        if isinstance(operand, str):
            return operand
        array = np.asarray(operand)
        array = array.astype(np.float32 if array.dtype.kind == "f" else np.int64)
        self._weights.append(onnx.numpy_helper.from_array(array, f"{self._prefix}w{len(self._weights)}"))
        return self._weights[-1].name

    def linear(self, x, inputs, outputs):
        return self("Gemm", x, self.random(outputs, inputs), self.random(outputs), transB=1)

    def dense(self, x, inputs, outputs):
        return self("Add", self("MatMul", x, self.random(inputs, outputs)), self.random(outputs))

    def recurrent(self, kind, x, inputs, size, *states, directions=1, **attributes):
        gates = size * {"RNN": 1, "GRU": 3, "LSTM": 4}[kind]
        weights = [self.random(directions, gates, width) for width in (inputs, size)]
        operands = [*weights, self.random(directions, 2 * gates), *(["", *states] if states else [])]
        return self(kind, x, *operands, outputs=3 if kind == "LSTM" else 2, hidden_size=size, **attributes)

    def graph(self, *outputs):
        inputs = [
            helper.make_tensor_value_info(n, TensorProto.FLOAT, shape) for n, shape in self._inputs.items()
        ]
        results = [helper.make_tensor_value_info(name, TensorProto.FLOAT, None) for name in outputs]
        return helper.make_graph(self._nodes, "net", inputs, results, self._weights)

    def model(self, *outputs):
        graph = self.graph(*outputs)
        opsets = [helper.make_opsetid("", self._opset), helper.make_opsetid("ai.onnx.ml", 1)]
        model = onnx.shape_inference.infer_shapes(
            helper.make_model(graph, opset_imports=opsets, ir_version=9)
        )
        for output in model.graph.output:
            output.type.tensor_type.shape.SetInParent()  # the checker wants one, even if it is unknown
        return model

    def save(self, folder, *outputs):
        onnx.save(self.model(*outputs), folder / "net.onnx")
        return folder / "net.onnx"


def session(path):
    """A function from arrays, by name, to the first output."""
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    options.log_severity_level = 4
    running = onnxruntime.InferenceSession(path, options)
    return lambda **feeds: running.run(None, {name: np.float32(x) for name, x in feeds.items()})[0]


def torch_mlp(folder, inputs=3, activation="Tanh", **attributes):
    net = Net(opset=20, x=["batch", inputs])
    hidden = net(activation, net.linear("x", inputs, 8), **attributes)
    return net.save(folder, net.linear(hidden, 8, 1))


def torch_recurrent(folder, kind="GRU", length="time", last=False):
    """With batch_first, and a zero state whose shape is computed from the input's."""
    net = Net(x=["batch", length, 2])
    x = net("Transpose", "x", perm=[1, 0, 2])
    batch = net("Unsqueeze", net("Gather", net("Shape", x), 1, axis=0), [0])
    zeros = net("ConstantOfShape", net("Concat", [1], batch, [4], axis=0))
    states = [zeros, zeros] if kind == "LSTM" else [zeros]
    attributes = {"linear_before_reset": 1} if kind == "GRU" else {}
    y = net.recurrent(kind, x, 2, 4, *states, **attributes)[0]
    y = net("Transpose", net("Squeeze", y, [1]), perm=[1, 0, 2])
    return net.save(folder, net.dense(net("Gather", y, -1, axis=1) if last else y, 4, 1))


def torch_cnn(folder):
    net = Net(x=[1, 2, 12])
    y = net("Relu", net("Conv", "x", net.random(4, 2, 3), net.random(4), pads=[1, 1], kernel_shape=[3]))
    y = net("MaxPool", y, kernel_shape=[2], strides=[2])
    y = net("Conv", y, net.random(4, 2, 2), group=2, dilations=[2], kernel_shape=[2])
    y = net("BatchNormalization", y, *net.random(3, 4), 1 + net.random(4) ** 2)
    y = net("AveragePool", y, kernel_shape=[3], strides=[2], pads=[1, 1], count_include_pad=1, ceil_mode=1)
    return net.save(folder, net.linear(net("Flatten", y), 12, 1))


def keras_cnn(folder):
    """A causal Conv1D is a Pad, and a convolution over an image of one row."""
    net = Net(opset=15, x=["batch", 12, 2])
    y = net("Unsqueeze", net("Pad", "x", [0, 2, 0, 0, 0, 0]), [-3])
    y = net("Conv", net("Transpose", y, perm=[0, 3, 1, 2]), net.random(3, 2, 1, 3), kernel_shape=[1, 3])
    y = net("Conv", net("Elu", y), net.random(3, 3, 1, 4), auto_pad="SAME_UPPER", strides=[1, 2])
    y = net("Squeeze", net("Transpose", y, perm=[0, 2, 3, 1]), [-3])
    y = net("GlobalAveragePool", net("Transpose", net("Tanh", y), perm=[0, 2, 1]))
    return net.save(folder, net.dense(net("Squeeze", y, [2]), 3, 1))


def keras_recurrent(folder, kind, **attributes):
    net = Net(opset=15, x=["batch", 12, 2])
    directions = 2 if attributes.get("direction") == "bidirectional" else 1
    y = net.recurrent(kind, net("Transpose", "x", perm=[1, 0, 2]), 2, 3, directions=directions, **attributes)[
        0
    ]
    y = net("Reshape", net("Slice", y, [-1], [2**31], [0]), [-1, 3 * directions])
    return net.save(folder, net.dense(y, 3 * directions, 1))


def sklearn_mlp(folder):
    """A pipeline with two targets, which come out as one column."""
    net = Net(x=[None, 3])
    y = net("Scaler", "x", domain="ai.onnx.ml", offset=[0.5, -1.0, 2.0], scale=[2.0, 0.5, 1.0])
    y = net("Relu", net.dense(net("Cast", y, to=TensorProto.FLOAT), 3, 8))
    return net.save(folder, net("Reshape", net.dense(y, 8, 2), [-1, 1]))


def keras_loop(folder, length, last=False):
    """Keras 3 writes a recurrent layer as a loop over time, which counts for itself."""
    body = Net(turn=[], going=[], time=[], h=None)
    sums = body("Add", body.dense(body("Gather", "by_time", "time", axis=0), 2, 3), body.dense("h", 3, 3))
    h = body("Tanh", sums)
    time = body("Add", "time", 1)
    graph = body.graph(body("Less", time, "length"), time, h, body("Identity", h))
    types = [TensorProto.INT64, TensorProto.BOOL, TensorProto.INT64]
    for tensor, kind in zip([*graph.input[:3], *graph.output[:2]], types + types[1:], strict=True):
        tensor.type.tensor_type.elem_type = kind

    net = Net(prefix="outer", x=["batch", length, 2])
    net("Gather", net("Shape", net("Transpose", "x", perm=[1, 0, 2], name="by_time")), 0, name="length")
    _, final, history = net(
        "Loop", "length", net("Less", 0, "length"), 0, np.zeros((1, 3)), outputs=3, body=graph
    )
    return net.save(folder, net.dense(final if last else net("Transpose", history, perm=[1, 0, 2]), 3, 1))

"""An IMPALA-CNN: recognising it among a checkpoint's weights, and writing it as an ONNX graph."""

import math
import re
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from onnx import NodeProto, TensorProto, helper, numpy_helper

from dsbuild.system.errors import UsageError

Weights = Mapping[str, NDArray[np.float32]]

FRAME_SHAPE = (64, 64, 3)
_CONVOLUTIONS_PER_STAGE = 5  # one before the pooling, and two residual blocks of two
_SAME_PADDING = [1, 1, 1, 1]


class Layer(NamedTuple):
    name: str
    weight: NDArray[np.float32]
    bias: NDArray[np.float32]


@dataclass(frozen=True)
class Impala:
    """The actor's layers, in the order in which they are applied."""

    project: str
    stages: list[list[Layer]]
    dense: list[Layer]

    def __str__(self) -> str:
        channels = ", ".join(str(first.bias.size) for first, *_ in self.stages)
        return (
            f"an IMPALA-CNN of {self.project}, with channels {channels}, ReLU, "
            f"and {self.dense[-1].bias.size} actions"
        )


class _LayerPatterns(NamedTuple):
    """Regular expressions for layers' names. Within each, the names sort in order of use."""

    convolutions: str
    embedding: str
    head: str
    critic: str


# rl-algo-impls renamed `0.seq` to `cnn` and `1` to `fc.1` in March 2023, and added `network.`
# in April.
_ENCODER = r"(network\.)?_feature_extractor\.feature_extractor\."
_LAYER_PATTERNS = {
    "rl-algo-impls": _LayerPatterns(
        convolutions=_ENCODER + r"(0\.seq|cnn)\.\d+\.seq\.(0|[23]\.residual\.[13])",
        embedding=_ENCODER + r"(1|fc\.1)",
        head=r"(network\.)?_pi\._fc\.\d+",
        critic=r"(network\.)?_v[._].*",
    ),
    "CleanRL": _LayerPatterns(
        convolutions=r"network\.\d+\.(conv|res_block[01]\.conv[01])",
        embedding=r"network\.\d+",
        head=r"actor",
        critic=r"(aux_)?critic(\..*)?",
    ),
}


def recognise(weights: Weights) -> Impala:
    names = sorted({key.rpartition(".")[0] or key for key in weights}, key=_natural_order)
    for project, patterns in _LAYER_PATTERNS.items():
        convolutions, embedding, head, critic = (
            [name for name in names if re.fullmatch(pattern, name)] for pattern in patterns
        )
        if not convolutions:
            continue
        if unknown := sorted({*names} - {*convolutions, *embedding, *head, *critic}):
            raise UsageError(f"it has layers that {project}'s network lacks, such as {unknown[0]}")
        if len(convolutions) % _CONVOLUTIONS_PER_STAGE or len(embedding) != 1 or not head:
            raise UsageError(f"some layers of {project}'s network are missing")
        layers = [_layer(weights, name) for name in convolutions]
        starts = range(0, len(layers), _CONVOLUTIONS_PER_STAGE)
        stages = [layers[start : start + _CONVOLUTIONS_PER_STAGE] for start in starts]
        network = Impala(project, stages, [_layer(weights, name) for name in embedding + head])
        _check_shapes(network)
        return network
    raise UsageError(
        f"its layers are {', '.join(names[:3])}, ..." if names else "it has no weights"
    )


def _natural_order(name: str) -> str:
    return re.sub(r"\d+", lambda number: number[0].zfill(9), name)


def _layer(weights: Weights, name: str) -> Layer:
    keys = f"{name}.weight", f"{name}.bias"
    for key in keys:
        if key not in weights:
            raise UsageError(f"{key} is missing")
        if not np.isfinite(weights[key]).all():
            raise UsageError(f"{key} holds NaN or infinity")
    return Layer(name, *(weights[key] for key in keys))


def _check_shapes(network: Impala) -> None:
    side, _, width = FRAME_SHAPE
    for first, *residual in network.stages:
        width = _check_layer(first, (first.bias.size, width, 3, 3))
        for layer in residual:
            _check_layer(layer, (width, width, 3, 3))
        side = math.ceil(side / 2)
    width *= side**2
    for layer in network.dense:
        width = _check_layer(layer, (layer.bias.size, width))


def _check_layer(layer: Layer, shape: tuple[int, ...]) -> int:
    if (layer.weight.shape, layer.bias.shape) != (shape, shape[:1]):
        raise UsageError(
            f"{layer.name} has weights {layer.weight.shape} and biases {layer.bias.shape}, "
            f"not {shape} and {shape[:1]}"
        )
    return shape[0]


class _Graph:
    def __init__(self) -> None:
        self.nodes: list[NodeProto] = []
        self.constants: list[TensorProto] = []

    def add(self, operator: str, *inputs: str, **attributes: Any) -> str:
        output = f"{operator}_{len(self.nodes)}"
        self.nodes.append(helper.make_node(operator, inputs, [output], **attributes))
        return output

    def constant(self, name: str, value: NDArray[np.float32]) -> str:
        self.constants.append(numpy_helper.from_array(value, name))
        return name

    def layer(self, layer: Layer, x: str) -> str:
        weight = self.constant(f"{layer.name}.weight", layer.weight)
        bias = self.constant(f"{layer.name}.bias", layer.bias)
        if layer.weight.ndim == 4:
            return self.add("Conv", x, weight, bias, pads=_SAME_PADDING)
        return self.add("Gemm", x, weight, bias, transB=1)


def to_onnx(network: Impala, metadata: Mapping[str, str]) -> bytes:
    graph = _Graph()
    x = graph.add("Cast", graph.add("Transpose", "frames", perm=[0, 3, 1, 2]), to=TensorProto.FLOAT)
    x = graph.add("Div", x, graph.constant("white", np.array(255, np.float32)))
    for first, *residual in network.stages:
        x = graph.layer(first, x)
        x = graph.add("MaxPool", x, kernel_shape=[3, 3], strides=[2, 2], pads=_SAME_PADDING)
        for block in (residual[:2], residual[2:]):
            skip = x
            for layer in block:
                x = graph.layer(layer, graph.add("Relu", x))
            x = graph.add("Add", x, skip)
    x = graph.add("Flatten", x)
    for layer in network.dense:
        x = graph.layer(layer, graph.add("Relu", x))
    graph.nodes[-1].output[0] = "logits"

    actions = network.dense[-1].bias.size
    frames = helper.make_tensor_value_info("frames", TensorProto.UINT8, ["N", *FRAME_SHAPE])
    logits = helper.make_tensor_value_info("logits", TensorProto.FLOAT, ["N", actions])
    model = helper.make_model(
        helper.make_graph(graph.nodes, "impala_cnn", [frames], [logits], graph.constants),
        # The newest versions, which are the defaults, may be too new for the installed runtime.
        ir_version=8,
        opset_imports=[helper.make_opsetid("", 17)],
    )
    helper.set_model_props(model, dict(metadata))
    return bytes(model.SerializeToString())

"""An ONNX graph builder whose NCHW tensors support Python's arithmetic operators."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np
import onnx
from onnx import helper, numpy_helper

OPSET_VERSION, IR_VERSION = 17, 8
"""Those of ONNX 1.12, which ONNX Runtime, TensorRT, OpenVINO and chaiNNer all load."""
_END = np.iinfo(np.int64).max


class Graph:
    """A graph from one float32 RGB `input` to one `output`, with dynamic batch size, height and width."""

    def __init__(self) -> None:
        self._nodes: list[onnx.NodeProto] = []
        self._constants: dict[tuple[Any, ...], onnx.TensorProto] = {}
        self.input = Tensor(self, "input")

    def add_node(self, operator: str, *operands: Operand, **attributes: Any) -> Tensor:
        inputs = [item.name if isinstance(item, Tensor) else self._add_constant(item) for item in operands]
        name = f"{operator}_{len(self._nodes)}"
        self._nodes.append(helper.make_node(operator, inputs, [name], name, **attributes))
        return Tensor(self, name)

    def _add_constant(self, value: np.ndarray | float | list[int]) -> str:
        """Lists are int64 indices. Anything else is float32 data."""
        array = np.array(value, np.int64 if isinstance(value, list) else np.float32)
        tensor = numpy_helper.from_array(array, f"constant_{len(self._constants)}")
        return self._constants.setdefault((array.dtype, array.shape, array.tobytes()), tensor).name

    def to_model(self, output: Tensor, name: str) -> onnx.ModelProto:
        def describe(name: str, prefix: str) -> onnx.ValueInfoProto:
            shape: list[str | int] = ["batch", 3, f"{prefix}height", f"{prefix}width"]
            return helper.make_tensor_value_info(name, onnx.TensorProto.FLOAT, shape)

        graph = helper.make_graph(
            [*self._nodes, helper.make_node("Identity", [output.name], ["output"])],
            name,
            [describe("input", "")],
            [describe("output", "output_")],
            list(self._constants.values()),
        )
        opsets = [helper.make_opsetid("", OPSET_VERSION)]
        return helper.make_model(graph, opset_imports=opsets, ir_version=IR_VERSION)


@dataclass(frozen=True)
class Tensor:
    """A value of shape (batch, channel, height, width). Each method appends nodes to `graph`."""

    graph: Graph
    name: str

    def apply(self, operator: str, *operands: Operand, **attributes: Any) -> Tensor:
        return self.graph.add_node(operator, self, *operands, **attributes)

    def __add__(self, other: Operand) -> Tensor:
        return self.apply("Add", other)

    def __sub__(self, other: Operand) -> Tensor:
        return self.apply("Sub", other)

    def __mul__(self, other: Operand) -> Tensor:
        return self.apply("Mul", other)

    def __truediv__(self, other: Operand) -> Tensor:
        return self.apply("Div", other)

    def __neg__(self) -> Tensor:
        return self.apply("Neg")

    def __abs__(self) -> Tensor:
        return self.apply("Abs")

    def __gt__(self, other: Tensor | float) -> Tensor:
        return self.apply("Greater", other)

    def __lt__(self, other: Tensor | float) -> Tensor:
        return self.apply("Less", other)

    def __or__(self, other: Tensor) -> Tensor:
        return self.apply("Or", other)

    def maximum(self, other: Operand) -> Tensor:
        return self.apply("Max", other)

    def minimum(self, other: Operand) -> Tensor:
        return self.apply("Min", other)

    def clip(self, low: Operand, high: Operand) -> Tensor:
        return self.maximum(low).minimum(high)

    def select(self, if_true: Operand, if_false: Operand) -> Tensor:
        return self.apply("Where", if_true, if_false)

    def to_float(self) -> Tensor:
        return self.apply("Cast", to=onnx.TensorProto.FLOAT)

    def pad_edges(self, width: int) -> Tensor:
        """Replicate the edge pixels `width` times on each side."""
        return self.apply("Pad", [0, 0, width, width] * 2, mode="edge")

    def crop(self, margin: int, y_offset: int = 0, x_offset: int = 0) -> Tensor:
        """Remove `margin` pixels from each side, with the window shifted by the offsets."""
        offsets = y_offset, x_offset
        starts, ends = [margin + item for item in offsets], [item - margin or _END for item in offsets]
        return self.apply("Slice", starts, ends, [2, 3])

    def slice_channels(self, start: int, stop: int) -> Tensor:
        return self.apply("Slice", [start], [stop], [1])

    def tile_channels(self, count: int) -> Tensor:
        return self.apply("Tile", [1, count, 1, 1])

    def convolve(
        self, filters: np.ndarray, zero_padding: int = 0, strides: tuple[int, int] = (1, 1)
    ) -> Tensor:
        """Cross-correlate with `filters` of shape (rows, columns, inputs, outputs)."""
        return self.apply(
            "Conv",
            filters.transpose(3, 2, 0, 1),
            kernel_shape=filters.shape[:2],
            pads=[zero_padding] * 4,
            strides=strides,
        )

    def mix_channels(self, matrix: np.ndarray) -> Tensor:
        """Multiply each pixel by `matrix`, of shape (inputs, outputs)."""
        return self.convolve(matrix[None, None])

    def pool_maximum(self) -> Tensor:
        """Take the maximum of each 3x3 window, without padding."""
        return self.apply("MaxPool", kernel_shape=[3, 3])

    def shuffle_pixels(self, scale: int) -> Tensor:
        """Pixel shuffle of channels that are ordered (row phase, column phase, colour)."""
        return self.apply("DepthToSpace", blocksize=scale, mode="DCR")


Operand = Tensor | np.ndarray | float | list[int]

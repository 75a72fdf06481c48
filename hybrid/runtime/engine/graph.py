"""Write an ONNX graph node by node. Large weights go straight to a file beside it, so that none is held twice."""

from itertools import count
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper
from torch import Tensor

OPSETS = {"": 23, "com.microsoft": 1}
FLOAT, INDEX, COUNT = TensorProto.FLOAT, TensorProto.INT64, TensorProto.INT32
PAGE = 2**16  # a weight starts at a multiple of this, where any system can map it


class Graph:
    """Values are passed around by name."""

    def __init__(self, weights: BinaryIO) -> None:
        self.weights, self.numbers = weights, count()
        self.model = helper.make_model(
            onnx.GraphProto(name="hybrid"),
            opset_imports=[helper.make_opsetid(*each) for each in OPSETS.items()],
            ir_version=11,
        )
        self.shared: dict[tuple[str, tuple[int, ...], bytes], str] = {}

    def input(self, name: str, dtype: int = FLOAT) -> str:
        self.model.graph.input.append(helper.make_tensor_value_info(name, dtype, None))
        return name

    def output(self, name: str, op: str, *inputs: str) -> str:
        self._node(op, inputs, [name])
        self.model.graph.output.append(helper.make_tensor_value_info(name, FLOAT, None))
        return name

    def op(self, op: str, *inputs: str, **attributes: Any) -> str:
        """`op` is an operator's name, after its domain if that isn't ONNX's own."""
        return self._node(op, inputs, [self._name()], **attributes)[0]

    def updating(self, op: str, inputs: list[str], outputs: list[str], **attributes: Any) -> str:
        """An operator's first result. Its others are the graph's `outputs`."""
        self.model.graph.output.extend(helper.make_tensor_value_info(name, FLOAT, None) for name in outputs)
        return self._node(op, inputs, [self._name(), *outputs], **attributes)[0]

    def split(self, x: str, sizes: list[int]) -> list[str]:
        return self._node("Split", [x, self.constant(sizes)], [self._name() for _ in sizes], axis=-1)

    def constant(self, value: Any) -> str:
        array = value.detach().numpy() if isinstance(value, Tensor) else np.asarray(value)
        key = array.dtype.str, array.shape, array.tobytes()
        if key not in self.shared:
            self.shared[key] = self._name()
            self.model.graph.initializer.append(numpy_helper.from_array(array, self.shared[key]))
        return self.shared[key]

    def weight(self, value: Tensor) -> str:
        array, offset = value.detach().contiguous().numpy(), self.weights.tell()
        dtype = helper.np_dtype_to_tensor_dtype(array.dtype)
        tensor = TensorProto(name=self._name(), data_type=dtype, dims=array.shape, data_location=TensorProto.EXTERNAL)
        for key, entry in ("location", Path(self.weights.name).name), ("offset", offset), ("length", array.nbytes):
            tensor.external_data.add(key=key, value=str(entry))
        self.weights.writelines([array.data, bytes(-array.nbytes % PAGE)])
        self.model.graph.initializer.append(tensor)
        return str(tensor.name)

    def _node(self, op: str, inputs: Any, outputs: list[str], **attributes: Any) -> list[str]:
        domain, _, op = op.rpartition(".")
        self.model.graph.node.append(helper.make_node(op, inputs, outputs, domain=domain, **attributes))
        return outputs

    def _name(self) -> str:
        return f"v{next(self.numbers)}"

"""ONNX's interface to a runtime, which its tests use. The module is itself the `onnx.backend.base.Backend`."""

import sys
from collections.abc import Mapping
from types import ModuleType
from typing import Any

import numpy as np
import onnx
from onnx.backend import base

from primdesc.base.errors import Error, check
from primdesc.base.values import show
from primdesc.engine.engine import Engine
from primdesc.onnx.model import Model
from primdesc.onnx.session import Session

_KINDS = {"CPU": "cpu", "CUDA": "gpu"}


class BackendRep(base.BackendRep):
    """A model that is ready to run, in its `session`."""

    def __init__(self, session: Session) -> None:
        self.session = session

    def run(self, inputs: Any, **_: Any) -> tuple[Any, ...]:
        """Return the outputs, by position and by name. The inputs are a dict, a list in order, or one array."""
        if not isinstance(inputs, Mapping):
            arrays = inputs if isinstance(inputs, list | tuple) else [inputs]
            names = [each.name for each in self.session.get_inputs()]
            check(len(arrays) == len(names), f"there are {len(arrays)} inputs; expected {show(names)}")
            inputs = dict(zip(names, arrays, strict=True))
        outputs = base.namedtupledict("Outputs", [each.name for each in self.session.get_outputs()])
        results: tuple[Any, ...] = outputs(*self.session.run(None, inputs))
        return results


class Backend(base.Backend, ModuleType):
    """The devices are `CPU`, `CUDA` and `CUDA:1` and so on. `dtype` and `fpmath` are passed on to `Session`."""

    @classmethod
    def supports_device(cls, device: str) -> bool:
        """Return whether this machine has the device."""
        kind, _, index = device.partition(":")
        return kind in _KINDS and (index or "0").isdecimal() and int(index or 0) < Engine.count(_KINDS[kind])

    @classmethod
    def is_compatible(cls, model: Any, device: str = "CPU", **_: Any) -> bool:
        """Return whether the model opens."""
        try:
            Model(model)
        except Error:
            return False
        return cls.supports_device(device)

    @classmethod
    def prepare(
        cls, model: Any, device: str = "CPU", dtype: Any = None, fpmath: str = "strict", **others: Any
    ) -> BackendRep:
        """Open the model on the device."""
        check(cls.supports_device(device), f"device is {show(device)}; expected CPU, or CUDA where there is a GPU")
        kind, _, index = device.partition(":")
        return BackendRep(Session(model, Engine(_KINDS[kind], int(index or 0)), dtype, fpmath))

    @classmethod
    def run_node(
        cls, node: Any, inputs: Any, device: str = "CPU", outputs_info: Any = None, **options: Any
    ) -> tuple[Any, ...]:
        """Run one node on a list of NumPy arrays, in the opset `opset_version` or else the latest."""
        helper, feeds = onnx.helper, dict(zip(filter(None, node.input), map(np.asarray, inputs), strict=True))
        types = {name: helper.np_dtype_to_tensor_dtype(array.dtype) for name, array in feeds.items()}
        graph = helper.make_graph(
            [node],
            "node",
            [helper.make_tensor_value_info(name, types[name], array.shape) for name, array in feeds.items()],
            [helper.make_empty_tensor_value_info(name) for name in node.output if name],
        )
        opset = helper.make_opsetid("", options.get("opset_version", onnx.defs.onnx_opset_version()))
        return cls.prepare(helper.make_model(graph, opset_imports=[opset]), device, **options).run(feeds)


sys.modules[__name__].__class__ = Backend

"""Runs ONNX models. It needs the `onnx` package, and never imports PyTorch.

    file -> `reading` -> `model`, which is checked -> `lowering` by the table in `operators` -> Network -> `session`

`Session` has the interface of onnxruntime's `InferenceSession`, and `backend` is an `onnx.backend.base.Backend`.
"""

import importlib.util

if importlib.util.find_spec("onnx") is None:
    raise ModuleNotFoundError("primdesc.onnx needs the onnx package: pip install 'primdesc[onnx]'", name="onnx")

from primdesc.onnx import backend
from primdesc.onnx.model import NodeArg
from primdesc.onnx.session import Session

__all__ = ["NodeArg", "Session", "backend"]

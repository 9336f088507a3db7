"""Reading an untrusted file: the model, and the values of its tensors, which may lie in other files of its folder."""

import math
import os
from pathlib import Path
from typing import Any

import numpy as np
import onnx
from google.protobuf.message import DecodeError

from primdesc.base.dtypes import Array, DataType, from_numpy
from primdesc.base.errors import InvalidArgumentError, check
from primdesc.base.values import as_int, as_ints, show

_MAX_FILE_BYTES = 2**31 - 1  # protobuf's limit
_GIT_LFS = b"version https://git-lfs"


def parsed(model: Any) -> tuple[onnx.ModelProto, Path | None]:
    """Return the model that a path, bytes or a `ModelProto` holds, and for a path the folder of its external data."""
    folder = None
    if isinstance(model, str | os.PathLike):
        path = Path(model)
        check(os.path.isfile(path), f"the model is {show(str(path))}; expected a file that exists")
        as_int(path.stat().st_size, "the size of the file", high=_MAX_FILE_BYTES)
        model, folder = path.read_bytes(), path.parent.resolve()
    if isinstance(model, bytes | bytearray | memoryview):
        data = bytes(model)
        check(not data.startswith(_GIT_LFS), "the file is a Git LFS pointer; fetch its data with `git lfs pull`")
        try:
            model = onnx.load_model_from_string(data)
        except DecodeError:
            start = data[:16]
            raise InvalidArgumentError(f"the file starts with {start!r}, and is damaged or no ONNX model") from None
    check(isinstance(model, onnx.ModelProto), f"model is {show(model)}; expected a path, bytes or a ModelProto")
    check(model.graph.output, "the model has no graph with an output, so it is empty, damaged or no ONNX model")
    return model, folder


def type_of(code: int) -> DataType | None:
    """Return our type for one of ONNX's, or None."""
    is_known = code in onnx.helper.get_all_tensor_dtypes()
    return from_numpy(onnx.helper.tensor_dtype_to_np_dtype(code)) if is_known else None


def name_of_type(code: int) -> str:
    """Return ONNX's name for a type, as in `float16`."""
    types = onnx.TensorProto.DataType
    return str(types.Name(code).lower() if code in types.values() else code)


class TensorReader:
    """Reads the tensors of one model. Each external file is read once, and its tensors are views of those bytes."""

    def __init__(self, folder: Path | None) -> None:
        self._folder = folder
        self._files: dict[Path, Array] = {}

    def values(self, tensor: onnx.TensorProto, dtype: DataType) -> Array:
        """Return the tensor's values, which nothing else can change."""
        try:
            shape = as_ints(list(tensor.dims), "dims", low=0)
            if onnx.external_data_helper.uses_external_data(tensor):
                return self._external({each.key: each.value for each in tensor.external_data}, shape, dtype)
            values: Array = onnx.numpy_helper.to_array(tensor)
        except (OSError, RuntimeError, TypeError, ValueError) as failure:
            raise InvalidArgumentError(f"the tensor {show(tensor.name)} cannot be read: {failure}") from None
        return values

    def _external(self, entries: dict[str, str], shape: tuple[int, ...], dtype: DataType) -> Array:
        data, nbytes = self._file(entries.get("location", "")), math.prod(shape) * dtype.itemsize
        offset, length = int(entries.get("offset", 0)), int(entries.get("length", nbytes))
        check(length == nbytes, f"its external data has length {length}; expected {nbytes}, for dims {shape}")
        check(0 <= offset <= data.size - nbytes, f"it has {nbytes} bytes at {offset}, in a file of {data.size}")
        return np.require(data[offset : offset + nbytes].view(dtype.numpy), requirements="A").reshape(shape)

    def _file(self, location: str) -> Array:
        if self._folder is None:
            raise InvalidArgumentError("it has external data; expected the model as a path, to find that beside it")
        path = (self._folder / location).resolve()
        check(
            path.is_relative_to(self._folder) and not os.path.isabs(location),
            f"its external data is at {show(location)}; expected a relative path that stays in the model's folder, "
            "also through links",
        )
        if path not in self._files:
            check(path.is_file(), f"its external data is at {show(location)}; expected a file that exists")
            self._files[path] = np.fromfile(path, np.uint8)
        return self._files[path]

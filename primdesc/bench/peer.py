"""PyTorch as the contender to beat: autotuned cuDNN on a GPU, and its own kernels on the CPU.

Importing this module imports PyTorch.
"""

import contextlib
import functools
from collections.abc import Callable, Sequence
from typing import Any, TypeAlias

import torch

import primdesc as dnn
from primdesc.bench.convolution import CHANNELS_FIRST, CHANNELS_LAST, tag_for_rank
from primdesc.bench.layers import Layer
from primdesc.bench.operands import Operands
from primdesc.bench.timing import Recording, fill_graph, microseconds

Tensor: TypeAlias = Any
Call: TypeAlias = Callable[[], Tensor]

TORCH_TYPES = {"f64": torch.float64, "f32": torch.float32, "f16": torch.float16, "bf16": torch.bfloat16}


class Peer:
    """PyTorch on one of our streams, so that one clock times both contenders."""

    def __init__(self, stream: dnn.Stream) -> None:
        self.stream = stream
        self.on_gpu = stream.engine.kind == "gpu"
        self.name = "cuDNN" if self.on_gpu else "PyTorch"
        self.versions = {"PyTorch": str(torch.__version__)}
        if self.on_gpu:
            if not torch.cuda.is_available():
                raise dnn.DeviceError(f"PyTorch {torch.__version__} cannot use the GPU")
            self.versions["cuDNN"] = str(torch.backends.cudnn.version())
            self._torch_stream = torch.cuda.ExternalStream(stream.native.ptr)
            torch.backends.cudnn.benchmark = True
            torch.backends.cudnn.allow_tf32 = torch.backends.cuda.matmul.allow_tf32 = False

    def current(self) -> contextlib.AbstractContextManager[object]:
        """A context in which PyTorch works on our stream."""
        return torch.cuda.stream(self._torch_stream) if self.on_gpu else contextlib.nullcontext()

    def record(self, calls: Sequence[Call]) -> Recording:
        """The calls in turn; on a GPU as a CUDA graph, once cuDNN has tuned."""
        calls = fill_graph(self.stream, calls)
        if not self.on_gpu:
            return Recording(lambda: [call() for call in calls], len(calls))
        with self.current():
            calls[0]()
        graph = torch.cuda.CUDAGraph()
        with torch.cuda.graph(graph, stream=self._torch_stream, capture_error_mode="relaxed"):
            outputs = [call() for call in calls]  # kept, or they would all share one cached buffer

        def replay() -> None:
            with self.current():
                graph.replay()

        return Recording(replay, len(calls), keep_alive=(calls, outputs))

    def convolution(self, layer: Layer, operands: Operands) -> Call:
        """The same convolution of the same data. Whatever PyTorch needs prepared is done here, outside its time."""
        ndims = len(layer.src_dims)
        channels_first = tag_for_rank(CHANNELS_FIRST, ndims)
        tag = channels_first if operands["src"].desc.matches(channels_first) else tag_for_rank(CHANNELS_LAST, ndims)
        strides, padding = [axis.stride for axis in layer.axes], [axis.pad_begin for axis in layer.axes]
        dilation = [axis.dilation for axis in layer.axes]
        with self.current():
            src, weights = _tensor(operands["src"], tag), _tensor(operands["weights"], tag)
            if ndims == 3:  # PyTorch would copy a 1-D tensor to channels first, so it gets images of one row
                strides, padding, dilation = [1, *strides], [0, *padding], [1, *dilation]
            if any(not 0 <= axis.pad_begin - axis.pad_end < axis.stride for axis in layer.axes):
                ends = [pad for axis in reversed(layer.axes) for pad in (axis.pad_begin, max(axis.pad_end, 0))]
                src, padding = torch.nn.functional.pad(src, ends), [0] * len(padding)  # it pads only evenly
            geometry = strides, padding, dilation, layer.groups
            convolve = torch.conv3d if ndims == 5 else torch.conv2d
            if "post_op_0" not in operands:
                return functools.partial(convolve, src, weights, None, *geometry)
            bias, residual = _tensor(operands["bias"], "a").to(src.dtype), _tensor(operands["post_op_0"], tag)
        if self.on_gpu:
            return functools.partial(torch.cudnn_convolution_add_relu, src, weights, residual, 1.0, bias, *geometry)
        return lambda: convolve(src, weights, bias, *geometry).add_(residual).relu_()

    def error(self, ours: dnn.Memory, call: Call) -> float:
        """The largest difference of any element from the call's result, over that result's largest magnitude."""
        self.stream.wait()
        with self.current():
            expected = call()
            found = _tensor(ours, tag_for_rank(CHANNELS_LAST, ours.desc.ndims))
            return float((found - expected).abs().max()) / (float(expected.abs().max()) or 1.0)

    def matmul_flops_per_second(self, dtype: str) -> float:
        """The rate of a large matrix product of random data on the GPU."""
        size = 8192 if dtype in ("f16", "bf16") else 4096
        with self.current():
            left, right, out = torch.randn(3, size, size, dtype=TORCH_TYPES[dtype], device="cuda")

        def multiply() -> None:
            with self.current():
                torch.mm(left, right.T, out=out)

        return 2 * size**3 / microseconds(self.stream, Recording(multiply)) * 1e6

    def release_memory(self) -> None:
        """Hand cached GPU memory back to the driver."""
        if self.on_gpu:
            torch.cuda.empty_cache()


def _tensor(memory: dnn.Memory, tag: str) -> Tensor:
    """The memory as a tensor in a plain layout, not copied if it is in that one. A 1-D image becomes one row."""
    plain = dnn.MemoryDesc(memory.desc.dims, memory.desc.dtype, tag)
    if memory.desc != plain:
        memory = dnn.reorder(memory, plain)
    flat = torch.from_dlpack(memory.buffer.view("uint8")).view(TORCH_TYPES[plain.dtype])  # NumPy cannot export bf16
    tensor = flat.as_strided(plain.dims, plain.strides)
    return tensor.unsqueeze(2) if plain.ndims == 3 else tensor

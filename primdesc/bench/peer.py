"""PyTorch as the contender to beat and as the judge of results. On a GPU its convolutions are autotuned cuDNN's.

Importing this module imports PyTorch.
"""

import contextlib
import functools
from collections.abc import Callable, Iterator, Sequence

import torch

import primdesc as dnn
from primdesc.bench import torch_calls
from primdesc.bench.settings import Settings
from primdesc.bench.shapes import Problem
from primdesc.bench.torch_tensors import TORCH_TYPES, Tensor, excess_error, logical
from primdesc.core.operands import Operands
from primdesc.core.timing import Recording, fill_graph, microseconds

__all__ = ["TORCH_TYPES", "Peer"]


class Peer:
    """PyTorch on one of our streams, so that one clock times both contenders."""

    can_solve = staticmethod(torch_calls.can_solve)

    def __init__(self, stream: dnn.Stream) -> None:
        self.stream = stream
        self.on_gpu = stream.engine.kind == "gpu"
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

    def record(self, calls: Sequence[Callable[[], Tensor]]) -> Recording:
        """The calls in turn; on a GPU as a CUDA graph, once cuDNN has tuned."""
        calls = fill_graph(self.stream, calls)
        if not self.on_gpu:
            calls[0]()  # a refusal comes here, and not in the midst of the timing
            return Recording(lambda: [call() for call in calls], len(calls))
        graph = torch.cuda.CUDAGraph()
        with self.current():
            calls[0]()
            self.stream.wait()
            graph.capture_begin(capture_error_mode="relaxed")  # `torch.cuda.graph` would first empty the caches
            try:
                outputs = [call() for call in calls]  # kept, or they would all share one cached buffer
            finally:
                graph.capture_end()

        def replay() -> None:
            with self.current():
                graph.replay()

        return Recording(replay, len(calls), keep_alive=(calls, outputs))

    def record_problem(
        self, problem: Problem, settings: Settings, operand_sets: Sequence[Operands], compiled: bool = False
    ) -> Recording:
        """The problem on each set of operands in turn, eagerly or through `torch.compile`."""
        with self.current():
            calls = [torch_calls.timed_call(problem, settings, operands) for operands in operand_sets]
        if compiled:
            torch.compiler.reset()  # or it would give up after a few shapes, and run eagerly
            eager = calls[0].func
            function = torch.compile(lambda *arguments: eager(*arguments), dynamic=False, fullgraph=True)
            calls = [functools.partial(function, *call.args) for call in calls]
        with _setting(torch.backends.cudnn, "allow_tf32", settings.allows_tf32):
            return self.record(calls)

    def judge(self, problem: Problem, settings: Settings, operands: Operands) -> Callable[[Operands], float]:
        """A function from our outputs to their largest `excess_error`.

        The exact values come from PyTorch's own kernels in a wider type. cuDNN has no part in them: its f16 sums can
        be less accurate than ours, and each new shape would cost it time.
        """
        with self.current(), _setting(torch.backends.cudnn, "enabled", False):
            exact = torch_calls.exact_outputs(problem, settings, operands)

        def error(outputs: Operands) -> float:
            with self.current():
                return float(torch.tensor([excess_error(outputs[name], exact[name]) for name in exact]).max())

        return error

    def error(self, ours: dnn.Memory, call: Callable[[], Tensor]) -> float:
        """The largest difference of any element from the call's result, over that result's largest magnitude."""
        self.stream.wait()
        with self.current():
            expected = call()
            return float((logical(ours) - expected).abs().max()) / (float(expected.abs().max()) or 1.0)

    def matmul_flops_per_second(self, arithmetic: str) -> float:
        """The rate of a large matrix product of random data on the GPU, in a float type or `tf32`."""
        size = 4096 if arithmetic in ("f32", "f64") else 8192
        with self.current():
            dtype = TORCH_TYPES[arithmetic.removeprefix("t")]
            left, right, out = torch.randn(3, size, size, dtype=dtype, device="cuda")

        def multiply() -> None:
            with self.current():
                torch.mm(left, right.T, out=out)

        with _setting(torch.backends.cuda.matmul, "allow_tf32", arithmetic == "tf32"):
            return 2 * size**3 / microseconds(self.stream, Recording(multiply)) * 1e6

    def make_room(self) -> None:
        """Empty both libraries' pools once they hold much: cuDNN passes over algorithms whose workspace it lacks."""
        if not self.on_gpu:
            return
        free, total = torch.cuda.mem_get_info()
        if free < 0.75 * total:
            import cupy

            cupy.get_default_memory_pool().free_all_blocks()
            torch.cuda.empty_cache()


@contextlib.contextmanager
def _setting(holder: object, name: str, value: bool) -> Iterator[None]:
    before = getattr(holder, name)
    setattr(holder, name, value)
    try:
        yield
    finally:
        setattr(holder, name, before)

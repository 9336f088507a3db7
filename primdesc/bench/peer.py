"""PyTorch, with cuDNN autotuned, as the contender and as the judge of results. Importing this imports PyTorch."""

import contextlib
import functools
from collections.abc import Callable, Iterator, Sequence

import torch

import primdesc as dnn
from primdesc.bench.jobs import Job
from primdesc.cases.peer import TORCH_TYPES, Tensor, blocked_view, logical, padded
from primdesc.core.operands import Operands
from primdesc.core.timing import Recording, fill_graph, microseconds


class Peer:
    """PyTorch on one of our streams, so that one clock times both contenders."""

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
        """Return a context in which PyTorch works on our stream."""
        return torch.cuda.stream(self._torch_stream) if self.on_gpu else contextlib.nullcontext()

    def record(self, calls: Sequence[Callable[[], Tensor]], fills: bool = True) -> Recording:
        """Record the calls in turn; on a GPU as a CUDA graph, once cuDNN has tuned. `fills` repeats short calls."""
        calls = fill_graph(self.stream, calls) if fills else calls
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

    def record_problem(self, job: Job, operand_sets: Sequence[Operands], compiled: bool = False) -> Recording:
        """Record the problem on each set of operands in turn, eagerly or through `torch.compile`."""
        with self.current():
            calls = [job.operation.peer.timed_call(job.problem, job.settings, operands) for operands in operand_sets]
        if compiled:
            torch.compiler.reset()  # or it would give up after a few shapes, and run eagerly
            eager = calls[0].func
            function = torch.compile(lambda *arguments: eager(*arguments), dynamic=False, fullgraph=True)
            calls = [functools.partial(function, *call.args) for call in calls]
        with setting(torch.backends.cudnn, "allow_tf32", job.settings.allows_tf32):
            return self.record(calls)

    def judge(self, job: Job, operands: Operands) -> Callable[[Operands], float] | None:
        """Return a function from our outputs to their largest `_excess_error`, if PyTorch has the exact ones.

        The exact values come from PyTorch's own kernels in a wider type. cuDNN has no part in them: its f16 sums can
        be less accurate than ours, and each new shape would cost it time.
        """
        wide = torch.float64 if max(dtype.itemsize for dtype in job.settings.types) > 2 else torch.float32
        with self.current(), setting(torch.backends.cudnn, "enabled", False):
            tensors = {name: logical(memory) for name, memory in operands.items() if name != "scratchpad"}
            # A boolean mask means something else than its zeros and ones would.
            tensors = {name: each if each.dtype == torch.bool else each.to(wide) for name, each in tensors.items()}
            exact = job.operation.peer.exact_outputs(job.problem, job.settings, tensors)

        def error(outputs: Operands) -> float:
            with self.current():
                return float(torch.tensor([_excess_error(outputs[name], exact[name]) for name in exact]).max())

        return error if exact else None

    def matmul_flops_per_second(self, arithmetic: str) -> float:
        """Return the rate of a large matrix product of random data on the GPU, in a float type or `tf32`."""
        size = 4096 if arithmetic in ("f32", "f64") else 8192
        with self.current():
            dtype = TORCH_TYPES[arithmetic.removeprefix("t")]
            left, right, out = torch.randn(3, size, size, dtype=dtype, device="cuda")

        def multiply() -> None:
            with self.current():
                torch.mm(left, right.T, out=out)

        with setting(torch.backends.cuda.matmul, "allow_tf32", arithmetic == "tf32"):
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


def _excess_error(ours: dnn.Memory, exact: Tensor) -> float:
    """Return the worst element's error beyond the rounding to its type, over its magnitude plus the mean magnitude.

    So small elements count, an 8-bit result is held to the right rounding, and padding must be zero.
    """
    dtype = ours.desc.dtype
    exact = padded(exact.reshape(ours.desc.dims), ours.desc)
    if dtype == dnn.DataType.bool:
        exact = (exact != 0).to(exact.dtype)
    if dtype.is_integral or dtype.is_fp8:  # these saturate
        exact = exact.clamp(*dtype.limits)
    magnitude, rounding = exact.abs(), 0.5
    if not dtype.is_integral:
        info = torch.finfo(TORCH_TYPES[dtype])
        rounding = magnitude.clamp(min=info.smallest_normal).mul_(info.eps / 2)
    found = blocked_view(ours).to(exact.dtype).reshape(exact.shape)
    excess = (found - exact).abs_().sub_(rounding).clamp_(min=0)
    return float(excess.div_(magnitude + (float(magnitude.mean()) or 1.0)).max())


@contextlib.contextmanager
def setting(holder: object, name: str, value: bool) -> Iterator[None]:
    """Set one of PyTorch's flags for the length of a block."""
    before = getattr(holder, name)
    setattr(holder, name, value)
    try:
        yield
    finally:
        setattr(holder, name, before)

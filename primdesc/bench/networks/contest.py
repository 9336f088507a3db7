"""One PyTorch model on our backend and on PyTorch's own, each timed in a CUDA graph. Importing this imports PyTorch.

A contender goes through `compile`, which keeps the host busy, `warm_up`, in which PyTorch tunes and so needs the GPU to
itself, and `measure`. A script that runs many models can so compile them side by side.
"""

import contextlib
import copy
import functools
import gc
import logging
import math
import sys
import time
import types
from collections import defaultdict
from collections.abc import Callable, Iterator
from typing import Any

import torch
import torch._inductor.config
from torch._inductor.compile_fx import compile_fx

import primdesc as dnn
from primdesc.bench.networks.result import CHANNELS_FIRST, DEFAULT, EAGER, GRAPHED, PEER, Contender
from primdesc.bench.peer import Peer, setting
from primdesc.cases.peer import Tensor
from primdesc.core.timing import Recording, microseconds, timing_stream
from primdesc.torch.backend.compiler import compile_graph

_CLOCK_SECONDS, _CLOCK_TURNS = 0.02, 3  # of a run of calls by the clock, and how many such runs
_WARM_UP_CALLS = 3  # PyTorch's own CUDA graphs are recorded in the second call
_log = logging.getLogger(__name__)


class _Compiled(Exception):
    """Ends the first call of a compiled model before Inductor's code runs."""


class Contest:
    """The contenders for one model and input. One that fails is reported so, and the others go on."""

    def __init__(self, engine: dnn.Engine, model: Any, x: Tensor, *, tunes: bool = True, strict: bool = False) -> None:
        """With `tunes`, cuDNN is autotuned. With `strict`, our backend fails unless it takes the whole model."""
        self._model, self._x, self._strict = model, x, strict
        self._stream = timing_stream(engine)
        self._peer, self._is_armed = Peer(self._stream), False
        self.versions = self._peer.versions
        self._calls: dict[str, Callable[[], Tensor]] = {}
        self._found: dict[str, dict[str, Any]] = defaultdict(dict)  # the fields of each `Contender`
        self._held_bytes: dict[str, int] = defaultdict(int)
        with torch.no_grad(), setting(torch.backends.cudnn, "benchmark", False):
            self._exact = copy.deepcopy(model).float()(x.float()).double()
        torch.backends.cudnn.benchmark = tunes
        self._release()

    @property
    def results(self) -> dict[str, Contender]:
        """What is known so far of each contender."""
        return {name: Contender(**fields) for name, fields in self._found.items()}

    def compile(self, name: str) -> None:
        """Enter a contender. All but `DEFAULT` and `EAGER` have frozen weights."""
        model, x = self._model if name == EAGER else copy.deepcopy(self._model), self._x
        if name == CHANNELS_FIRST:
            x = x.contiguous()
            for parameter in model.parameters():
                parameter.data = parameter.data.clone(memory_format=torch.contiguous_format)
        self._calls[name], self._is_armed = functools.partial(self._function(name, model), x), False
        with self._step(name), self._holding(name), contextlib.suppress(_Compiled):
            if name != EAGER:
                self._calls[name]()

    def _function(self, name: str, model: Any) -> Any:
        if name == EAGER:
            return model

        def forward(x: Tensor) -> Tensor:
            return model(x)

        # Dynamo keeps what it compiles with the code object, so each contender has its own.
        fresh = types.FunctionType(forward.__code__.replace(), forward.__globals__, closure=forward.__closure__)
        if name.startswith(PEER):
            return torch.compile(fresh, backend=functools.partial(self._inductor, name == GRAPHED), dynamic=False)
        options = {"freeze": name != DEFAULT, "strict": self._strict}
        return torch.compile(fresh, backend=compile_graph, options=options, fullgraph=self._strict, dynamic=False)

    def _inductor(self, has_graphs: bool, graph: Any, inputs: Any) -> Callable[..., Any]:
        compiled = compile_fx(graph, inputs, config_patches={"triton.cudagraphs": has_graphs})

        def held_back(*arguments: Any) -> Any:
            if not self._is_armed:
                raise _Compiled
            return compiled(*arguments)

        return held_back

    def warm_up(self, name: str) -> None:
        """Make a contender's first calls, and find its error."""
        if name not in self._calls:
            return
        self._is_armed = True
        with self._step(name), self._holding(name):
            for _ in range(_WARM_UP_CALLS - 1):
                self._calls[name]()
            error = torch.dist(self._calls[name]().double(), self._exact) / self._exact.norm()
            self._found[name]["error"] = error.item()

    def measure(self, *names: str) -> None:
        """Time these contenders twice, in turn, so that none has the cooler chip. Each keeps its better time."""
        recordings: dict[str, Recording] = {}
        self._is_armed = True
        for name in filter(self._calls.__contains__, names):
            with self._step(name):
                self._found[name]["clock_us"] = self._by_the_clock(self._calls[name])
                if name != GRAPHED:  # it has CUDA graphs and a pool of its own
                    self._found[name]["peak_bytes"] = self._peak_bytes(name)
                    recordings[name] = self._peer.record([self._calls[name]], fills=False)
        for name, recording in 2 * [*recordings.items()]:
            with self._step(name):
                found = self._found[name]
                found["time_us"] = min(microseconds(self._stream, recording), found.get("time_us", math.inf))
        recordings.clear()
        self._release()

    def fail(self, name: str, reason: str) -> None:
        """Take a contender out of the contest."""
        self._calls.pop(name, None)
        self._found[name].setdefault("failure", reason)

    @contextlib.contextmanager
    def _step(self, name: str) -> Iterator[None]:
        try:
            with torch.no_grad(), torch._inductor.config.patch(freezing=name.startswith(PEER)):
                yield
        except Exception as error:  # PyTorch's compilers raise errors of every class
            _log.info("%s failed", name, exc_info=True)
            cause = getattr(error, "inner_exception", error)
            self.fail(name, f"{type(cause).__name__}: {' '.join(str(cause).split())[:500]}")

    def _by_the_clock(self, call: Callable[[], Tensor]) -> float:
        def seconds(count: int) -> float:
            self._wait()
            start = time.perf_counter()
            for _ in range(count):
                call()
            self._wait()
            return (time.perf_counter() - start) / count

        # A call may record a CUDA graph or meet the garbage collector, and its time would make the runs too short.
        count = math.ceil(_CLOCK_SECONDS / min(seconds(1) for _ in range(_WARM_UP_CALLS + 1)))
        _log.info("runs of %d calls", count)
        return min(seconds(count) for _ in range(_CLOCK_TURNS)) * 1e6

    def _peak_bytes(self, name: str) -> int | None:
        """Return what the contender keeps beside the model, as folded weights, and the most that a call adds."""
        if not self._peer.on_gpu:
            return None
        torch.cuda.reset_peak_memory_stats()
        before = torch.cuda.memory_allocated()
        self._calls[name]()
        self._wait()
        return int(max(self._held_bytes[name], 0) + torch.cuda.max_memory_allocated() - before)

    @contextlib.contextmanager
    def _holding(self, name: str) -> Iterator[None]:
        """Count the device memory that the block leaves in use as the contender's."""
        before = self._bytes_in_use()
        yield
        self._release()
        self._held_bytes[name] += self._bytes_in_use() - before

    def _bytes_in_use(self) -> int:
        if not self._peer.on_gpu:
            return 0
        return int(torch.cuda.memory_allocated() + sys.modules["cupy"].get_default_memory_pool().used_bytes())

    def _wait(self) -> None:
        if self._peer.on_gpu:
            torch.cuda.synchronize()

    def _release(self) -> None:
        """Give back the device memory that is not in use, which other processes may need."""
        if self._peer.on_gpu:
            self._stream.engine.backend.synchronize()
            gc.collect()
            torch.cuda.empty_cache()
            sys.modules["cupy"].get_default_memory_pool().free_all_blocks()

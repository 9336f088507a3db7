"""A chain of programs as one launch of a CUDA graph. Where arguments have moved, only their kernels are updated."""

import contextlib
import ctypes
import functools
import threading
import weakref
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, TypeAlias

from cuda.bindings import driver

from primdesc.base.errors import DeviceError
from primdesc.cuda.runtime.captures import is_capturing
from primdesc.cuda.runtime.contexts import LEGACY_STREAM, checked
from primdesc.cuda.runtime.current import on_device
from primdesc.cuda.runtime.launcher import Call, Launcher
from primdesc.cuda.runtime.program import Program
from primdesc.cuda.runtime.queue import CudaQueue
from primdesc.ir.backend import Arguments, Buffer, Launch
from primdesc.ir.chain import Chain, Link
from primdesc.ir.tensor import Ints

_MAX_GRAPHS = 8  # of a chain. An allocator lends a few addresses in turn, and each stream has its own
_LAUNCHES_PER_EVENT = 16  # an event is dear, and serves only to free what earlier work has used
_NO_SCRATCHPAD = Buffer(0, 0, None)
_add_edges = getattr(driver, "cuGraphAddDependencies_v2", driver.cuGraphAddDependencies)  # its name in CUDA 12

_Key: TypeAlias = tuple[int, int, Ints]  # a stream, the address of a scratchpad, and those of the other arguments


class GraphChain(Chain):
    """A chain on a GPU. While its stream is being captured, it launches its kernels one by one into that graph.

    It keeps a graph for each of the last few sets of addresses. For any other set it updates one of them.
    """

    def __init__(self, index: int, links: Sequence[Link], scratchpad_bytes: int, others: Mapping[str, bytes]) -> None:
        super().__init__(links, scratchpad_bytes, others)
        self._index, self._lock, self._launches = index, threading.Lock(), 0
        self._graphs: dict[_Key, _Graph] = {}
        self._users: dict[str, set[int]] = {"scratchpad": set()}  # the links that take each argument
        for number, link in enumerate(links):
            for each in link.slices.values():
                if isinstance(each.buffer, str):
                    self._users.setdefault(each.buffer, set()).add(number)
        self._names = list(self._users)[1:]

    def bind(self, arguments: Mapping[str, Any]) -> Launch:
        """Fix the addresses. With no `scratchpad` among them, each launch borrows one from its queue."""
        addresses = tuple([arguments[name].address for name in self._names])
        if "scratchpad" in arguments or not self.scratchpad_bytes:
            return functools.partial(self._queue, arguments, addresses, arguments.get("scratchpad", _NO_SCRATCHPAD))

        def with_own_scratchpad(queue: CudaQueue) -> None:
            def work(lent: Buffer) -> None:
                # The queue has made the GPU current. What it lends has an owner unless it is being captured.
                (self._queue if lent.owner is None else self._launch)(arguments, addresses, lent, queue)

            queue.with_temporary(self.scratchpad_bytes, work)

        return with_own_scratchpad

    def _queue(self, arguments: Arguments, addresses: Ints, scratchpad: Buffer, queue: CudaQueue) -> None:
        with on_device(self._index):
            if queue.can_capture and is_capturing(queue.native):
                queue.hold_for_graph((self,))
                self.run({**arguments, "scratchpad": scratchpad}, queue)
            else:
                self._launch(arguments, addresses, scratchpad, queue)

    def _launch(self, arguments: Arguments, addresses: Ints, scratchpad: Buffer, queue: CudaQueue) -> None:
        """Launch the graph of these addresses. The GPU is current, and the stream is not being captured."""
        key = queue.native.ptr, scratchpad.address, addresses
        with self._lock:
            graph = self._graphs.get(key)
            if graph is None:
                graph = self._graphs[key] = self._graph_for(key, {**arguments, "scratchpad": scratchpad})
            checked(driver.cuGraphLaunch(graph.executable, key[0] or LEGACY_STREAM), "launch a graph")
            graph.last_launch = number = self._launches
            self._launches += 1
        if number % _LAUNCHES_PER_EVENT:
            queue.hold_again(self, self)
        else:
            queue.hold(self)

    def _graph_for(self, key: _Key, arguments: Arguments) -> "_Graph":
        """Return a new graph while there is room. Else update the idlest, by choice of this stream and scratchpad."""
        if len(self._graphs) >= _MAX_GRAPHS:
            old = min(self._graphs, key=lambda each: (each[:2] != key[:2], self._graphs[each].last_launch))
            graph = self._graphs.pop(old)
            pairs = zip(self._users.values(), (old[1], *old[2]), (key[1], *key[2]), strict=True)
            moved = {number for users, before, now in pairs if before != now for number in users}
            if all(graph.update(number, self.links[number], arguments) for number in moved):
                return graph
        return _Graph(self._index, self.links, arguments)


class _Graph:
    """The kernels of some links as an executable graph, in which each may start while the one before it ends."""

    last_launch = 0  # as its chain counts them

    def __init__(self, index: int, links: Sequence[Link], arguments: Arguments) -> None:
        handles = [checked(driver.cuGraphCreate(0), "create a graph"), None]
        weakref.finalize(self, _destroy, index, handles).atexit = False
        self._links: list[tuple[Program, list[Any]]] = []  # the program that each runs, and its nodes
        last = None
        for link in links:
            program, params = _prepared(link, arguments)
            self._links.append((program, []))
            for call, data in zip(_calls_of(program), params, strict=True):
                last = _add_node(handles[0], last, call, data)
                self._links[-1][1].append(last)
        self.executable = handles[1] = checked(driver.cuGraphInstantiate(handles[0], 0), "instantiate a graph")

    def update(self, number: int, link: Link, arguments: Arguments) -> bool:
        """Give a link's kernels new addresses, which earlier launches do not see. Return False if they need others."""
        program, params = _prepared(link, arguments)
        if program is not self._links[number][0]:
            return False
        for node, call, data in zip(self._links[number][1], _calls_of(program), params, strict=True):
            with _node_params(call, data) as described:
                checked(driver.cuGraphExecKernelNodeSetParams(self.executable, node, described), "update a graph")
        return True


def _prepared(link: Link, arguments: Arguments) -> tuple[Program, tuple[bytes, ...]]:
    assert isinstance(link.program, Program)
    return link.program.prepared(link.arguments(arguments))


def _calls_of(program: Program) -> Sequence[Call]:
    assert isinstance(program.launcher, Launcher)
    return program.launcher.calls


def _add_node(graph: Any, before: Any, call: Call, data: bytes) -> Any:
    waits_for = [] if before is None or call.overlaps else [before]
    with _node_params(call, data) as described:
        node = checked(driver.cuGraphAddKernelNode(graph, waits_for, len(waits_for), described), "add to a graph")
    if before is not None and call.overlaps:
        edge = driver.CUgraphEdgeData()
        edge.type = int(driver.CUgraphDependencyType.CU_GRAPH_DEPENDENCY_TYPE_PROGRAMMATIC)
        edge.from_port = driver.CU_GRAPH_KERNEL_NODE_PORT_PROGRAMMATIC
        checked(_add_edges(graph, [before], [node], [edge], 1), "order the kernels of a graph")
    return node


@contextlib.contextmanager
def _node_params(call: Call, data: bytes) -> Iterator[Any]:
    """Yield a launch as the driver takes it for a graph. It points at `data`, and so is good only in the block."""
    pointer, described = ctypes.c_char_p(data), driver.CUDA_KERNEL_NODE_PARAMS()
    described.func, described.kernelParams = call.handle, ctypes.addressof(pointer)
    described.gridDimX, described.blockDimX, described.sharedMemBytes = call.blocks, call.threads, call.shared_bytes
    described.gridDimY = described.gridDimZ = described.blockDimY = described.blockDimZ = 1
    yield described


def _destroy(index: int, handles: list[Any]) -> None:
    """Free a graph once its launches are done. That may happen inside someone's capture, which it must not spoil."""
    graph, executable = handles
    with contextlib.suppress(DeviceError), on_device(index):
        relaxed = driver.CUstreamCaptureMode.CU_STREAM_CAPTURE_MODE_RELAXED
        mode = checked(driver.cuThreadExchangeStreamCaptureMode(relaxed), "relax the capture mode")
        if executable is not None:
            driver.cuGraphExecDestroy(executable)
        driver.cuGraphDestroy(graph)
        driver.cuThreadExchangeStreamCaptureMode(mode)

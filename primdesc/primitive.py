"""`Primitive`: a descriptor's kernels, ready to run."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import Any

from primdesc import blob
from primdesc.arguments import check_overlaps, locate
from primdesc.backend import Arguments, Buffer, Program
from primdesc.descriptor import PrimitiveDesc
from primdesc.engine import Engine, Stream
from primdesc.enums import PrimitiveKind
from primdesc.errors import InvalidArgumentError
from primdesc.memory.transfer import Region, run_staged
from primdesc.values import Immutable, as_instance


class Primitive(Immutable):
    """Compiles or loads the kernels of `desc`, from `cache_blob` if that is given.

    One primitive may run on several streams and threads at once. `Primitive()` is empty and tests false.
    """

    _desc: PrimitiveDesc | None = None
    _program: Program
    _engines: Mapping[str, tuple[Engine, ...]]  # where each argument may be

    def __init__(self, desc: PrimitiveDesc | None = None, cache_blob: bytes | None = None) -> None:
        if desc is None and cache_blob is None:
            return
        desc = as_instance(desc, "desc", PrimitiveDesc)
        resolved = desc.resolved
        binaries = {} if cache_blob is None else blob.unpack(cache_blob, desc.query("cache_blob_id"))
        program = resolved.runs_on.backend.build(resolved.choice.plan, binaries)
        engines = {
            name: (resolved.runs_on,) if argument.is_output else (resolved.engine, resolved.runs_on)
            for name, argument in resolved.arguments.items()
        }
        vars(self).update(_desc=desc, _program=program, _engines={**engines, "src": (resolved.engine,)})

    @property
    def desc(self) -> PrimitiveDesc:
        """The descriptor that it was made from."""
        if self._desc is None:
            raise InvalidArgumentError("this Primitive is empty; expected one made from a descriptor")
        return self._desc

    @property
    def kind(self) -> PrimitiveKind:
        """The operation."""
        return self.desc.kind

    @property
    def cache_blob(self) -> bytes:
        """Bytes that let `Primitive(desc, cache_blob)` skip compiling, for this problem on this kind of device."""
        return blob.pack(self.desc.query("cache_blob_id"), self._program.binaries)

    def execute(self, stream: Stream, **args: Any) -> None:
        """Queue the work on `stream`. Each argument is a `Memory`, or an array in logical order whose layout matches.

        The call may return before the work is done; the arguments are kept alive until then.
        """
        self.bind(**args)(stream)

    def bind(self, /, **args: Any) -> Callable[[Stream], None]:
        """Check the arguments once, and return a function of a stream that executes with them."""
        resolved = self.desc.resolved
        located = locate(resolved.arguments, args, self._engines)
        staged = self._staged(located) if self.kind == "reorder" else {}
        optional = () if staged or resolved.choice.plan.scratchpad_bytes else ("scratchpad",)
        for name, argument in resolved.arguments.items():
            if name not in located and name not in optional:
                raise InvalidArgumentError(f"{name} is missing; expected {argument.desc}")
        check_overlaps(resolved.arguments, located, any_layout=self.kind == "reorder")

        buffers = {name: where.buffer if isinstance(where, Region) else where for name, where in located.items()}
        run = self._staged_run(buffers, staged) if staged else self._direct_run(buffers)
        engines = resolved.engine, resolved.runs_on

        def bound(stream: Stream) -> None:
            if not isinstance(stream, Stream) or stream.engine not in engines:
                raise InvalidArgumentError(f"stream is {stream!r}; expected a Stream on {engines[0]}")
            run(stream)

        return bound

    def _staged(self, located: Mapping[str, Region | float]) -> dict[str, Region]:
        """The inputs of a reorder that must be copied first: those on the other engine, and a src that dst replaces."""
        resolved = self.desc.resolved
        regions = {name: where for name, where in located.items() if isinstance(where, Region)}
        staged = {name: region for name, region in regions.items() if region.engine != resolved.runs_on}
        src, dst = regions.get("src"), regions.get("dst")
        if src and dst and resolved.scratchpad_bytes and src.buffer.address == dst.buffer.address:
            staged["src"] = src
        return staged

    def _staged_run(self, buffers: Arguments, staged: Mapping[str, Region]) -> Callable[[Stream], None]:
        scratchpad = buffers.get("scratchpad")
        temporary = scratchpad if isinstance(scratchpad, Buffer) else None
        return lambda stream: run_staged(self._program, self.desc.resolved.runs_on, stream, buffers, staged, temporary)

    def _direct_run(self, buffers: Arguments) -> Callable[[Stream], None]:
        launch = self._program.bind(buffers)

        def run(stream: Stream) -> None:
            launch(stream.queue)
            stream.queue.hold(buffers)

        return run

    def __bool__(self) -> bool:
        return self._desc is not None

    def __repr__(self) -> str:
        return f"Primitive({self._desc or ''})"

    def __reduce__(self) -> tuple[Any, ...]:
        return Primitive, (self._desc,)

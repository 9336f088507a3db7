"""`Primitive`: a descriptor's kernels, ready to run.

Arguments are checked in full once. A later call whose arguments have the same form is recognised by their fingerprints.
"""

from __future__ import annotations

import functools
import time
from collections.abc import Callable, Hashable, Mapping
from typing import Any

from primdesc.base.errors import InvalidArgumentError, check
from primdesc.base.values import Immutable, as_instance
from primdesc.core import blob, verbose
from primdesc.core.arguments import check_overlaps, locate, torch_tensors
from primdesc.core.descriptor import PrimitiveDesc
from primdesc.core.fingerprints import READERS, Launches
from primdesc.engine.engine import Stream, Written
from primdesc.ir.backend import Buffer, Launch, Program, Queue
from primdesc.memory.transfer import Region, run_staged

Located = Mapping[str, Region | float]

_REMEMBERED_FORMS = 16


class Primitive(Immutable):
    """The kernels of `desc`, ready to run. They are compiled, or loaded from the disk cache or from `cache_blob`.

    One primitive may run on several streams and threads at once. `Primitive()` is empty and tests false.
    """

    _desc: PrimitiveDesc | None = None
    _program: Program
    _backends: tuple[object, ...] = ()  # those whose streams it runs on
    _checked: dict[Hashable, Launches]  # by the names and forms of arguments that have passed the checks
    _latest: list[Launch | None]  # what `execute` launched last

    def __init__(self, desc: PrimitiveDesc | None = None, cache_blob: bytes | None = None) -> None:
        vars(self).update(_checked={}, _latest=[None])
        if desc is None and cache_blob is None:
            return
        desc = as_instance(desc, "desc", PrimitiveDesc)
        resolved, start = desc.resolved, time.perf_counter()
        binaries = {} if cache_blob is None else blob.unpack(cache_blob, desc.query("cache_blob_id"))
        backends = resolved.runs_on.backend, resolved.engine.backend
        vars(self).update(_desc=desc, _program=desc.build(binaries), _backends=backends)
        if "profile_create" in verbose.flags:
            verbose.created(desc.log_fields, time.perf_counter() - start)

    @property
    def desc(self) -> PrimitiveDesc:
        """The descriptor that it was made from."""
        if self._desc is None:
            raise InvalidArgumentError("this Primitive is empty; expected one made from a descriptor")
        return self._desc

    @property
    def kind(self) -> str:
        """The name of the operation, which equals its `PrimitiveKind`."""
        return self.desc.kind

    @property
    def cache_blob(self) -> bytes:
        """The bytes that let `Primitive(desc, cache_blob)` skip compiling, for this problem on this kind of device."""
        return blob.pack(self.desc.query("cache_blob_id"), self._program.binaries)

    def execute(self, stream: Stream, **args: Any) -> None:
        """Queue the work on `stream`. Each argument is a `Memory`, or an array in logical order whose layout matches.

        The call may return before the work is done; the arguments are kept alive until then.
        """
        prints = [READERS[type(value)](value) for value in args.values()]
        forms, addresses, owners = zip(*prints, strict=True) if prints else ((), (), ())
        key = tuple(args), forms
        launches = self._checked.get(key)
        launch = None if launches is None else launches.get(addresses) or launches.add_if_plain(addresses)
        if launches is None or launch is None:
            located, staged = self._check(args, stream.queue if isinstance(stream, Stream) else None)
            if staged or None in forms:
                self._bound(args, located, staged)(stream)
                return
            launches = self._remember(key, located)
            launch = launches.add(addresses)
        self._run(launch, stream, torch_tensors(args, launches.outputs))
        if launch is self._latest[0]:
            stream.queue.hold_again(launch, owners)
        else:
            self._latest[0] = launch
            stream.queue.hold(owners)

    def bind(self, /, **args: Any) -> Callable[[Stream], None]:
        """Check the arguments once, and return a function of a stream that executes with them."""
        return self._bound(args, *self._check(args))

    def execute_unchecked(self, stream: Stream, addresses: tuple[int, ...]) -> None:
        """Queue the work on raw addresses: that of the first element of each of `desc.arguments`, in that order.

        This is for frameworks. The caller answers for what lies there, keeps it allocated until the work is done, and
        tells autograd what is written. Nothing is staged, so the call cannot change a layout in place or cross engines.
        """
        self._run(self._unchecked.get(addresses) or self._unchecked.add(addresses), stream)

    @functools.cached_property
    def _unchecked(self) -> Launches:
        resolved = self.desc.resolved
        check(resolved.engine == resolved.runs_on, "this primitive is between engines; expected execute or bind")
        return Launches(self._program, resolved.arguments, list(resolved.arguments), {})

    def _run(self, launch: Launch, stream: Stream, written: Written | None = None) -> None:
        if not isinstance(stream, Stream) or stream.engine.backend not in self._backends:
            raise InvalidArgumentError(f"stream is {stream!r}; expected a Stream on {self.desc.engine}")
        if written:
            stream.will_write(written)
        if verbose.watches_execution:
            verbose.execute(self.desc.log_fields, stream, lambda: launch(stream.queue))
        else:
            launch(stream.queue)

    def _check(self, args: Mapping[str, Any], queue: Queue | None = None) -> tuple[Located, dict[str, Region]]:
        """Check a call's arguments, and return where they lie and which must be staged."""
        resolved = self.desc.resolved
        located = locate(resolved.arguments, args, resolved.staging, queue)
        regions = {name: where for name, where in located.items() if isinstance(where, Region)}
        staged = resolved.staging.staged(regions)
        optional = () if staged or resolved.choice.plan.scratchpad_bytes else ("scratchpad",)
        for name, argument in resolved.arguments.items():
            if name not in located and name not in optional:
                raise InvalidArgumentError(f"{name} is missing; expected {argument.desc}")
        check_overlaps(resolved.arguments, regions, resolved.staging)
        return located, staged

    def _remember(self, key: tuple[tuple[str, ...], Hashable], located: Located) -> Launches:
        if len(self._checked) >= _REMEMBERED_FORMS:
            self._checked.clear()
        expected = {name: self.desc.resolved.arguments[name] for name in located}
        numbers = {name: where for name, where in located.items() if not isinstance(where, Region)}
        return self._checked.setdefault(key, Launches(self._program, expected, key[0], numbers))

    def _bound(
        self, args: Mapping[str, Any], located: Located, staged: Mapping[str, Region]
    ) -> Callable[[Stream], None]:
        buffers = {name: where.buffer if isinstance(where, Region) else where for name, where in located.items()}
        written = torch_tensors(args, [name for name in located if self.desc.resolved.arguments[name].is_output])
        if staged:
            scratchpad, engine = buffers.get("scratchpad"), self.desc.resolved.runs_on
            temporary = scratchpad if isinstance(scratchpad, Buffer) else None
            return lambda stream: self._run(
                lambda _: run_staged(self._program, engine, stream, buffers, staged, temporary), stream, written
            )
        launch, has_run = self._program.bind(buffers), False

        def run(stream: Stream) -> None:
            nonlocal has_run
            self._run(launch, stream, written)
            if has_run:
                stream.queue.hold_again(launch, buffers)
            else:
                stream.queue.hold(buffers)
                has_run = True

        return run

    def __bool__(self) -> bool:
        return self._desc is not None

    def __repr__(self) -> str:
        return f"Primitive({self._desc or ''})"

    def __reduce__(self) -> tuple[Any, ...]:
        return Primitive, (self._desc,)

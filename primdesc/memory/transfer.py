"""Copying between memories, and running a program whose inputs are on another engine, or lie where its output goes.

The last two cases are one: the inputs are first copied, byte for byte, to a temporary on the output's engine.
"""

import functools
import math
from collections.abc import Iterable, Mapping
from typing import NamedTuple

from primdesc.base.errors import check
from primdesc.base.integers import round_up
from primdesc.base.values import as_instance
from primdesc.engine.engine import Engine, Stream
from primdesc.ir.backend import Arguments, Backend, Buffer, Program
from primdesc.ir.problem import CopyProblem
from primdesc.memory.desc import MemoryDesc

_ALIGNMENT = 256


class Region(NamedTuple):
    """A tensor in place. The buffer runs from its first element to its last."""

    desc: MemoryDesc
    engine: Engine
    buffer: Buffer

    def may_overlap(self, other: "Region") -> bool:
        """Tell whether the two address ranges meet."""
        a, b = self.buffer, other.buffer
        meet = max(a.address, b.address) < min(a.address + a.nbytes, b.address + b.nbytes)
        return meet and self.engine == other.engine


def staging_offsets(sizes: Iterable[int]) -> list[int]:
    """Return where each staged input starts in the temporary, and then the temporary's size."""
    offsets = [0]
    for size in sizes:
        offsets[-1] = round_up(offsets[-1], _ALIGNMENT)
        offsets.append(offsets[-1] + size)
    return offsets


def run_staged(
    program: Program,
    engine: Engine,
    stream: Stream,
    arguments: Arguments,
    staged: Mapping[str, Region],
    temporary: Buffer | None = None,
) -> None:
    """Run `program` on `engine`, with copies of the `staged` inputs. `stream` may be of either engine."""
    engines = [stream.engine, engine, *(region.engine for region in staged.values())]
    carrier = next((candidate for candidate in engines if candidate.kind == "gpu"), engine)
    copier = stream if stream.engine == carrier else Stream(carrier)
    runner = copier if carrier == engine else Stream(engine)
    if runner is not stream or copier is not stream:
        _check_not_capturing(stream)
    offsets = staging_offsets(region.buffer.nbytes for region in staged.values())

    def work(buffer: Buffer) -> None:
        copies = {name: buffer.skip(offset) for name, offset in zip(staged, offsets, strict=False)}
        if runner is not copier:
            runner.wait()
        for name, region in staged.items():
            copier.queue.copy(copies[name], region.buffer)
        if runner is not copier:
            copier.wait()
        program.bind({**arguments, **copies})(runner.queue)

    if temporary is None:
        runner.queue.with_temporary(offsets[-1], work)
    else:
        work(temporary)
    if runner is not stream:
        runner.wait()
    stream.queue.hold((arguments, staged, temporary))


def copy(target: Region, source: Region, stream: Stream | None) -> None:
    """Copy `source` into `target`. With no stream, wait for all earlier work first, and for the copy after."""
    engines = target.engine, source.engine
    if stream is None:
        for engine in engines:
            engine.backend.synchronize()
        own = Stream(max(engines, key=lambda engine: engine.kind == "gpu"))
        copy(target, source, own)
        own.wait()
        return
    check(
        as_instance(stream, "stream", Stream).engine in engines,
        f"stream is on {stream.engine}; expected one on {' or '.join(dict.fromkeys(map(str, engines)))}",
    )
    overlap = target.may_overlap(source)
    reaches_both = stream.engine.kind == "gpu" or target.engine == source.engine
    if reaches_both and not overlap and _same_bytes(target, source):
        if target.engine != stream.engine:
            _check_not_capturing(stream)
        stream.queue.copy(target.buffer, source.buffer)
        if target.engine != stream.engine:
            stream.wait()
        stream.queue.hold((target, source))
        return

    problem = CopyProblem(source.desc.as_tensor("src"), target.desc.as_tensor("dst"))
    program = _program(target.engine.backend, problem)  # type: ignore[arg-type]  # backends hash by identity
    arguments = {"src": source.buffer, "dst": target.buffer}
    if overlap or target.engine != source.engine:
        run_staged(program, target.engine, stream, arguments, {"src": source})
    else:
        program.bind(arguments)(stream.queue)
        stream.queue.hold(arguments)


def _check_not_capturing(stream: Stream) -> None:
    check(
        not stream.is_capturing,
        f"stream is capturing on {stream.engine}; expected a copy between engines to be captured only on the GPU "
        "that it goes to, as any other needs the host to wait",
    )


@functools.lru_cache(maxsize=256)
def _program(backend: Backend, problem: CopyProblem) -> Program:
    """Return the program of a copy. It is remembered, because planning takes longer than a small copy does."""
    return backend.build(backend.plan_copy(problem), {})


def _same_bytes(target: Region, source: Region) -> bool:
    """Tell whether a plain copy will do: one layout, with no gaps to spare and no padding to clear."""
    dense = target.buffer.nbytes == math.prod(target.desc.dims) * target.desc.dtype.itemsize
    return dense and target.desc.as_tensor("") == source.desc.as_tensor("")

"""`PRIMDESC_VERBOSE`: oneDNN-style lines on standard output, and NVTX ranges for profilers."""

import contextlib
import os
import time
import warnings
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

from primdesc.base.errors import InvalidArgumentError, check
from primdesc.base.values import joined, show
from primdesc.base.version import __version__
from primdesc.core import dispatch
from primdesc.core.attributes import Attr, Binary, Eltwise, PostOp, Prelu
from primdesc.core.resolved import Resolved
from primdesc.engine.engine import Stream
from primdesc.memory.desc import MemoryDesc

_PROFILE = ("profile_create", "profile_exec")
_LEVELS = {
    **dict.fromkeys(("", "0", "none", "error", "warn"), ()),  # errors are raised, and warnings logged, at any level
    **{name: (name,) for name in ("check", "dispatch", *_PROFILE, "nvtx")},
    "1": ("profile_exec",),
    "2": _PROFILE,
    "profile": _PROFILE,
    "all": ("check", "dispatch", *_PROFILE, "nvtx"),
}
_COLUMNS = "operation,engine,primitive,implementation,prop_kind,memory_descriptors,attributes,auxiliary,problem_desc"
_LABELS = {"src": "src", "weights": "wei", "bias": "bia", "dst": "dst", "workspace": "ws"}
_MASK_LABELS = {"src": "src0", "weights": "wei"}


class Fields(NamedTuple):
    """The part of a line between its operation and its time."""

    engine: str
    primitive: str
    implementation: str
    prop_kind: str
    tensors: str
    attributes: str
    auxiliary: str
    problem: str

    def __str__(self) -> str:
        return ",".join(field.replace(",", ";") for field in self)


flags: set[str] = set()
watches_execution = False  # the one thing that the hot path reads
_level = "none"
_header = [f"info,primdesc v{__version__}", f"primitive,info,template:{_COLUMNS},exec_time"]  # until it is printed
_created: set[Fields] = set()


def set_verbose(level: str | int) -> str:
    """Choose what is logged, as `PRIMDESC_VERBOSE` does, and return the level that was in force.

    `level` is 0, 1, 2, or some of these between commas:
    none, check, dispatch, profile_create, profile_exec, profile, nvtx, all.
    """
    global flags, watches_execution, _level
    names = [name.strip().lower() for name in str(level).split(",")]
    check(
        all(name in _LEVELS for name in names),
        f"the verbose level is {show(level)}; expected some of {', '.join(filter(None, _LEVELS))}, between commas",
    )
    flags = {flag for name in names for flag in _LEVELS[name]}
    if os.environ.get("NVTX_INJECTION64_PATH"):  # set by a profiler that listens, such as Nsight Systems
        flags.add("nvtx")
    watches_execution = bool(flags & {"profile_exec", "nvtx"})
    previous, _level = _level, str(level)
    return previous


def refused(kind: str, reason: Exception) -> None:
    """Log why a descriptor could not be made."""
    if "check" in flags:
        _print(f"create:check,{kind},{reason}")


def dispatched(fields: Fields, resolved: Resolved) -> None:
    """Log the implementations that were passed over for a new descriptor, and the one that was chosen."""
    faster = dispatch.passed_over(resolved.runs_on.backend, resolved.problem, resolved.choice)
    verdicts = {each.name: f"refuses: {each.reason}" for each in faster if isinstance(each, dispatch.Refusal)}
    verdicts[resolved.choice.variant] = f"runs it: {resolved.choice.plan.summary}"
    for name, verdict in verdicts.items():
        _print(f"create:dispatch,{resolved.kind},{fields._replace(implementation=name)},{verdict}")


def created(fields: Fields, seconds: float) -> None:
    """Log a new primitive. It counts as a hit if one of an equal descriptor has been logged before."""
    _print(f"create:cache_{'hit' if fields in _created else 'miss'},{fields},{seconds * 1e3:g}")
    _created.add(fields)


def execute(fields: Fields, stream: Stream, work: Callable[[], None]) -> None:
    """Call `work` inside an NVTX range, and log its time. Work that is only being captured takes none."""
    waits = "profile_exec" in flags and not stream.queue.is_capturing()
    if waits:
        stream.wait()
    start = time.perf_counter()
    with contextlib.ExitStack() as ranges:
        if "nvtx" in flags and stream.engine.kind == "gpu":
            from cupy.cuda import nvtx

            nvtx.RangePush(f"primdesc {fields.primitive} {fields.prop_kind} {fields.problem} {fields.implementation}")
            ranges.callback(nvtx.RangePop)
        work()
    if waits:
        stream.wait()
    if "profile_exec" in flags:
        _print(f"exec,{fields},{(time.perf_counter() - start) * 1e3 * waits:g}")


def _print(text: str) -> None:
    lines = [*_header, "primitive," + text.replace("\n", " ")]
    _header.clear()
    # One write, so that the lines of several threads stay whole.
    print("".join(f"primdesc_verbose,v1,{line}\n" for line in lines), end="", flush=True)


def fields_of(
    resolved: Resolved, tensors: Iterable[tuple[str, MemoryDesc, bool]], auxiliary: Mapping[str, Any], problem: str
) -> Fields:
    """Spell out a descriptor. Each of `tensors` is a label, a descriptor, and whether that was given as `any`."""
    source, target = resolved.engine, resolved.runs_on
    engine = f"gpu:{source.index}" if source.kind == "gpu" else "cpu"
    entries = {name: joined(value, "x") if isinstance(value, tuple) else value for name, value in auxiliary.items()}
    return Fields(
        engine if source == target else f"{source.kind}2{target.kind}",
        resolved.kind,
        resolved.choice.variant,
        resolved.facts.get("prop_kind", "undef"),
        " ".join(f"{label}:{_tensor(desc, was_any)}" for label, desc, was_any in tensors),
        " ".join(_attributes(resolved.attr)),
        " ".join(f"{name}:{value}" for name, value in entries.items() if value is not None),
        problem,
    )


def labelled(names: Sequence[str]) -> dict[str, str]:
    """Return the arguments by label, in oneDNN's order. A gradient takes its tensor's label where that is free."""
    usual = {label: name if name in names else f"diff_{name}" for name, label in _LABELS.items()}
    present = {label: name for label, name in usual.items() if name in names}
    return present | {name: name for name in names if name not in present.values()}


def _tensor(desc: MemoryDesc, was_any: bool) -> str:
    if desc.layout is None:
        return "undef::undef:::"
    flags = "a" * was_any + "p" * (desc.padded_dims != desc.dims) + "0" * bool(desc.offset0)
    return f"{desc.dtype}:{flags}:blocked:{desc.layout.tag}:{'' if desc.tag else joined(desc.strides, 'x')}:f0"


def _attributes(attr: Attr) -> Iterator[str]:
    if attr.scratchpad == "user":
        yield "attr-scratchpad:user"
    if attr.fpmath != "strict":
        yield f"attr-fpmath:{attr.fpmath}"
    for title, masks, dtype in ("scales", attr.scales, "f32"), ("zero-points", attr.zero_points, "s32"):
        if masks:
            entries = (f"{_MASK_LABELS.get(name, name)}:{mask}:{dtype}" for name, mask in masks.items())
            yield f"attr-{title}:{'+'.join(entries)}"
    if attr.post_ops:
        yield "attr-post-ops:" + "+".join(map(_post_op, attr.post_ops))


def _post_op(op: PostOp) -> str:
    if isinstance(op, Binary):
        return f"{op.algorithm}:{_binary_operand(op.src1)}"
    if isinstance(op, Prelu):
        return f"prelu:{op.mask}"
    if isinstance(op, Eltwise):
        words, defaults = [op.algorithm, f"{op.alpha:g}", f"{op.beta:g}"], ["", "0", "0"]
    else:
        words, defaults = ["sum", f"{op.scale:g}", str(op.zero_point), op.dtype or "undef"], ["", "1", "0", "undef"]
    while words[-1] == defaults[len(words) - 1]:
        words.pop()
    return ":".join(words).replace("e+", "e")  # a plus parts the post-ops


def _binary_operand(desc: MemoryDesc) -> str:
    """Write `type:mask`, then the tag where the order of the axes matters, then the strides of a view."""
    mask = sum(1 << axis for axis, dim in enumerate(desc.dims) if dim != 1)
    if desc.layout and not desc.tag:
        return f"{desc.dtype}:{mask}:{desc.layout.tag}:{joined(desc.strides, 'x')}"
    return f"{desc.dtype}:{mask}" + (f":{desc.tag or 'any'}" if mask.bit_count() > 1 else "")


try:
    set_verbose(os.environ.get("PRIMDESC_VERBOSE", "none"))
except InvalidArgumentError as error:  # a slip in the environment should not stop the program
    warnings.warn(f"PRIMDESC_VERBOSE is ignored: {error}", stacklevel=1)

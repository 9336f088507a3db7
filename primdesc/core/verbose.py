"""`PRIMDESC_VERBOSE`: oneDNN-style lines on standard output, and NVTX ranges for profilers."""

import contextlib
import os
import time
import warnings
from collections.abc import Callable
from dataclasses import dataclass, field

from primdesc.base.errors import InvalidArgumentError, check
from primdesc.base.values import show
from primdesc.base.version import __version__
from primdesc.core import dispatch
from primdesc.core.resolved import Resolved
from primdesc.core.verbose_fields import Fields
from primdesc.engine.engine import Stream

_PROFILE = ("profile_create", "profile_exec")
_LEVELS = {
    **dict.fromkeys(("", "0", "none", "error", "warn"), ()),  # errors are raised, and warnings logged, at any level
    **{name: (name,) for name in ("check", "dispatch", *_PROFILE, "nvtx")},
    "1": ("profile_exec",),
    "2": _PROFILE,
    "profile": _PROFILE,
    "all": ("check", "dispatch", *_PROFILE, "nvtx"),
}
_TEMPLATE = (
    "operation,engine,primitive,implementation,prop_kind,memory_descriptors,attributes,auxiliary,problem_desc,exec_time"
)


@dataclass
class _State:
    level: str = "none"
    flags: frozenset[str] = frozenset()
    watches_execution: bool = False  # the one thing that the hot path reads
    has_header: bool = False
    created: set[Fields] = field(default_factory=set)


state = _State()


def set_verbose(level: str | int) -> str:
    """Choose what is logged, as `PRIMDESC_VERBOSE` does, and return the level that was in force.

    `level` is 0, 1, 2, or some of these between commas:
    none, check, dispatch, profile_create, profile_exec, profile, nvtx, all.
    """
    names = [name.strip().lower() for name in str(level).split(",")]
    check(
        all(name in _LEVELS for name in names),
        f"the verbose level is {show(level)}; expected some of {', '.join(filter(None, _LEVELS))}, between commas",
    )
    flags = {flag for name in names for flag in _LEVELS[name]}
    if os.environ.get("NVTX_INJECTION64_PATH"):  # set by a profiler that listens, such as Nsight Systems
        flags.add("nvtx")
    previous, state.level, state.flags = state.level, str(level), frozenset(flags)
    state.watches_execution = bool(flags & {"profile_exec", "nvtx"})
    return previous


def logs(flag: str) -> bool:
    """Tell whether the level in force includes `flag`."""
    return flag in state.flags


def refused(kind: str, reason: Exception) -> None:
    """Log why a descriptor could not be made."""
    if logs("check"):
        _print(f"create:check,{kind},{reason}")


def dispatched(fields: Fields, resolved: Resolved) -> None:
    """Log the implementations that were passed over for a new descriptor, and the one that was chosen."""
    verdicts = {}
    for answer in dispatch.answers(resolved.runs_on.backend, resolved.problem):
        if isinstance(answer, dispatch.Refusal):
            verdicts[answer.name] = f"refuses: {answer.reason}"
        elif answer.name == resolved.choice.name:
            break
    verdicts[resolved.choice.variant] = f"runs it: {resolved.choice.plan.summary}"
    for name, verdict in verdicts.items():
        _print(f"create:dispatch,{resolved.kind},{fields._replace(implementation=name)},{verdict}")


def created(fields: Fields, seconds: float) -> None:
    """Log a new primitive. It counts as a hit if one of an equal descriptor has been logged before."""
    _print(f"create:cache_{'hit' if fields in state.created else 'miss'},{fields},{seconds * 1e3:g}")
    state.created.add(fields)


def execute(fields: Fields, stream: Stream, work: Callable[[], None]) -> None:
    """Call `work` inside an NVTX range, and log its time. Work that is only being captured takes none."""
    waits = logs("profile_exec") and not stream.queue.is_capturing()
    if waits:
        stream.wait()
    start = time.perf_counter()
    with contextlib.ExitStack() as ranges:
        if logs("nvtx") and stream.engine.kind == "gpu":
            from cupy.cuda import nvtx

            nvtx.RangePush(f"primdesc {fields.primitive} {fields.prop_kind} {fields.problem} {fields.implementation}")
            ranges.callback(nvtx.RangePop)
        work()
    if waits:
        stream.wait()
    if logs("profile_exec"):
        _print(f"exec,{fields},{(time.perf_counter() - start) * 1e3 * waits:g}")


def _print(text: str) -> None:
    lines = ["primitive," + text.replace("\n", " ")]
    if not state.has_header:
        state.has_header = True
        lines[:0] = f"info,primdesc v{__version__}", f"primitive,info,template:{_TEMPLATE}"
    # One write, so that the lines of several threads stay whole.
    print("".join(f"primdesc_verbose,v1,{line}\n" for line in lines), end="", flush=True)


try:
    set_verbose(os.environ.get("PRIMDESC_VERBOSE", "none"))
except InvalidArgumentError as error:  # a slip in the environment should not stop the program
    warnings.warn(f"PRIMDESC_VERBOSE is ignored: {error}", stacklevel=1)

"""`tune`: time the plans of a descriptor, and keep the fastest. Nothing else in the library ever times anything."""

import os
import sys
import threading
from collections.abc import Sequence

from primdesc.base.values import as_instance
from primdesc.core import tuning_file
from primdesc.core.attributes import Attr
from primdesc.core.compiling import compiling
from primdesc.core.descriptor import PrimitiveDesc
from primdesc.core.operands import adapted
from primdesc.core.timing import Recording, microseconds, race, record, rotating_operands
from primdesc.engine.engine import Stream

_GENERAL = "cuda:direct"  # takes every problem, and can take a thousand times as long
_FINALISTS = 3
_NOISE = 1.01  # a plan must beat the default one by more than this

_one_at_a_time = threading.Lock()  # two threads would time each other's kernels


def _renew_lock() -> None:
    global _one_at_a_time
    _one_at_a_time = threading.Lock()


if sys.platform != "win32":  # a child inherits the lock as it was, and not the thread that would have released it
    os.register_at_fork(after_in_child=_renew_lock)


def tune(desc: PrimitiveDesc) -> PrimitiveDesc:
    """Return a descriptor like `desc` on the fastest of its `variants()`, whatever `impl=` it was made with.

    The plans are timed on random data of their own. The winner is stored in the tuning file, from which descriptors
    of the same problem on the same kind of device take it from now on, unless they are given `impl=`. A network is
    tuned partition by partition.
    """
    parts = {part: candidates(part) for part in as_instance(desc, "desc", PrimitiveDesc).parts}
    tuning_file.check_usable()
    for part, contenders in parts.items():
        if len(contenders) > 1:
            with _one_at_a_time:
                best, time = _fastest(contenders)
            tuning_file.store(part.resolved.runs_on.backend, part.resolved.problem, best.query("variant"), time)
    return desc.replace(impl=None)


def candidates(desc: PrimitiveDesc) -> list[PrimitiveDesc]:
    """Return the descriptors that `tune` times, the default choice first.

    They take their scratchpad as an argument, because in a CUDA graph its allocation would count against them.
    """
    attr = Attr(**{**dict(desc.attr), "scratchpad": "user"})
    every = desc.replace(engine=desc.resolved.runs_on, attr=attr, impl=None).alternatives()
    return [other for other in every if other.query("impl_info") != _GENERAL] or every


def _fastest(descs: Sequence[PrimitiveDesc]) -> tuple[PrimitiveDesc, float]:
    """Return the fastest descriptor and its time. All are timed once, then the best few and the default take turns."""
    default = descs[0]
    stream = Stream(default.engine, own=True)
    with compiling(descs):
        operand_sets = rotating_operands(stream, default)

    def recorded(desc: PrimitiveDesc) -> Recording:
        return record(stream, desc, [adapted(stream, operands, desc) for operands in operand_sets])

    ranked = sorted(descs, key=lambda desc: microseconds(stream, recorded(desc), replays=1))
    finalists = list(dict.fromkeys([default, *ranked[:_FINALISTS]]))
    times = dict(zip(finalists, race(stream, [recorded(desc) for desc in finalists]), strict=True))
    best = min(times, key=lambda desc: times[desc] * (1 if desc is default else _NOISE))
    return best, times[best]

"""Launches of kernels whose threads each take one piece of work at a time, in a grid-stride loop."""

from collections.abc import Mapping

from primdesc.base.integers import ceil_div
from primdesc.cuda.plan.device import DeviceInfo
from primdesc.cuda.plan.expression import Lowered
from primdesc.cuda.plan.fields import Field
from primdesc.cuda.plan.plan import Constant, KernelLaunch

_THREADS = 256
_BLOCKS_PER_SM = 64  # enough to even out the tail; beyond that, threads loop


def launch(
    path: str,
    device: DeviceInfo,
    threads: int,
    config: Mapping[str, Constant],
    params: Mapping[str, Field],
    headers: tuple[str, ...] = (),
    expressions: tuple[Lowered, ...] = (),
) -> tuple[KernelLaunch, ...]:
    """The launch that has work for `threads` threads, or none if there is no work."""
    blocks = min(ceil_div(threads, _THREADS), device.sm_count * _BLOCKS_PER_SM)
    members = {**params, **{name: member for c in expressions for name, member in c.params.items()}}
    functions = tuple(c.function for c in expressions)
    return (KernelLaunch(path, {"threads": _THREADS, **config}, members, blocks, headers, functions),) * bool(blocks)

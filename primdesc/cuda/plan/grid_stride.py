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
    """Return the launch that has work for `threads` threads, or none if there is no work."""
    blocks = min(ceil_div(threads, _THREADS), device.sm_count * _BLOCKS_PER_SM)
    params = {**params, **{name: field for lowered in expressions for name, field in lowered.params.items()}}
    functions = tuple(lowered.function for lowered in expressions)
    return (KernelLaunch(path, {"threads": _THREADS, **config}, params, blocks, headers, functions),) * bool(blocks)

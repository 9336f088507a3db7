"""Making every seed run every implementation that the card has."""

import collections
from collections.abc import Callable, Iterable, Iterator
from typing import Any

import primdesc as dnn
from primdesc.cuda.plan.device import DeviceInfo
from primdesc.ops.registry import operations
from primdesc.verify.series import Series
from primdesc.verify.survey import Planned, survey

_MAX_DRAWS = 40  # of a series' kind, so that a planner that refuses everything ends the run with a failure


def implementations_on(device: DeviceInfo, families: Iterable[str]) -> list[tuple[str, str]]:
    """List each (operation, implementation) that the card has."""
    listed = {family: operations()[family].problem_class.implementations("cuda") for family in families}
    return [(family, each.name) for family in listed for each in listed[family] if _has(device, each.name)]


def _has(device: DeviceInfo, implementation: str) -> bool:
    """Go by the name, because a planner that wrongly refused everything would excuse itself if it were asked."""
    if implementation == "cuda:wgmma":
        return device.sm == 90
    return implementation == "cuda:direct" or device.sm >= 80


def device_of(planner: Callable[[], dnn.Engine]) -> DeviceInfo:
    """Return the card that an engine plans for."""
    backend: Any = planner().backend
    device: DeviceInfo = backend.device
    return device


def covering(planner: Callable[[], dnn.Engine], series: Series) -> Iterator[Planned]:
    """Plan a series, and draw its kind again until the implementations that its regime aims at run often enough."""
    aims = [name for name in series.regime.aims if _has(device_of(planner), name)]
    for draw in range(_MAX_DRAWS):
        found = list(survey(planner, series._replace(key=f"{series.key} {draw}") if draw else series))
        counts = collections.Counter(e.implementation for each in found for e in each.executions if e.runs_own_kernels)
        is_finding = any(each.error for each in found)
        if is_finding or all(counts[name] >= series.regime.problems // 2 for name in aims):
            break
    yield from found

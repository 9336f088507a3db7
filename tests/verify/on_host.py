"""`primdesc verify` on the host's emulation of the kernels, which is hundreds of times slower than a GPU.

python -m tests.verify.on_host sm_90 --only pooling
"""

import dataclasses
import functools
import os
import sys
from unittest import mock

import primdesc as dnn
from primdesc.cli import main
from primdesc.cuda.jit.compiler import KERNELS
from primdesc.cuda.runtime.program import Program
from primdesc.engine.planning import PlanningBackend
from primdesc.ir.implementation import Bound
from primdesc.verify.campaign import Target
from tests import builds
from tests.cuda import host
from tests.cuda.host_hopper import HopperLoader

# With few SMs, so that the blocks of a small problem take several tiles.
DEVICES = {"sm_80": dataclasses.replace(host.A100, sm_count=2), "sm_90": dataclasses.replace(host.H200, sm_count=3)}


class _Backend(PlanningBackend):
    """It has no plans that need clusters."""

    def __init__(self, device, kernels):
        super().__init__(device)
        self.loader = HopperLoader(functools.partial(host.build_for_host, kernels=kernels))

    def implementations(self, problem):
        return [each._replace(plans=_without_clusters(each.plans)) for each in super().implementations(problem)]

    def build(self, plan, binaries):
        return Program(plan, self.loader, binaries)


def _without_clusters(plans):
    def fits(plan):
        if isinstance(plan, Bound) or plan is None:
            return True
        has_clusters = any(launch.config.get("cluster", 1) > 1 for launch in plan.launches)
        return not has_clusters and "cluster" not in plan.variant and fits(plan.fallback)

    return lambda problem, device: filter(fits, plans(problem, device))


@functools.cache
def _engine(*settings):
    return dnn.Engine.from_backend(_Backend(*settings), "cpu")


def _compile(engine, kernel):
    engine().backend.loader.load(kernel, {})


def host_target(architecture, kernels=KERNELS):
    builds.folder()  # before the command starts its workers, which then share it
    engine = functools.partial(_engine, DEVICES[architecture], kernels)
    return Target(f"the host as {architecture}", engine, engine, functools.partial(_compile, engine))


def verify(target, *arguments):
    """Return the command's status, with `target` in the place of the GPU."""
    with mock.patch("primdesc.verify.campaign.gpu_target", return_value=target), mock.patch.dict(os.environ):
        return main(["verify", *map(str, arguments)])


if __name__ == "__main__":
    sys.exit(verify(host_target(sys.argv[1]), *sys.argv[2:]))

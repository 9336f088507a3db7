"""Costs scale with the card, and the fitter recovers constants from timings."""

import importlib
import random
from dataclasses import dataclass, replace

import pytest

import primdesc as dnn
from primdesc.cuda.cost import fit
from primdesc.cuda.cost.model import ByMma, Costs, OnChip, Ratio, overlapped
from primdesc.cuda.cost.profile import REFERENCE, Profile
from primdesc.cuda.plan.device import H200
from primdesc.engine.planning import planning_engine

H200_ATTRIBUTES = {
    "ClockRate": 1980000,
    "GlobalMemoryBusWidth": 6016,
    "L2CacheSize": 62914560,
    "MemoryClockRate": 3201000,
}


@dataclass(frozen=True)
class Tiled(Costs):
    product: ByMma = 0.002
    overlap: Ratio = 3.0

    def microseconds(self, work):
        return self.launch + overlapped(self.overlap, work[0] * self.product, self.memory(work[1]))


@dataclass(frozen=True)
class Plain(Costs):
    term: OnChip = 0.004

    def microseconds(self, work):
        return self.launch + work[0] * self.term + self.memory(work[1])


def test_the_attributes_of_an_h200_give_the_reference():
    assert Profile.from_attributes(90, H200_ATTRIBUTES) == REFERENCE
    assert Profile.from_attributes(90, {"L2CacheSize": REFERENCE.l2_bytes}) == REFERENCE
    assert Tiled.on(REFERENCE) == Tiled()


def test_each_constant_scales_with_its_own_rate():
    slower = Profile.of(89, megahertz=990, gigabytes_per_second=481.4, l2_bytes=2**20)
    expected = Tiled(megabyte=10 * Costs.megabyte, product=0.002 * 2 * 1280 / 512)
    assert vars(Tiled.on(slower)) == pytest.approx(vars(expected))
    assert Plain.on(slower).term == pytest.approx(0.008)
    assert (slower.f64_slowdown, REFERENCE.f64_slowdown) == (64, 2)


@pytest.mark.parametrize("groups", [1, 16, 64])
def test_every_family_estimates_more_time_for_less_bandwidth(groups):
    def estimates(device):
        src, weights = dnn.MemoryDesc((64, 64, 56, 56), "f16", "nhwc"), (64, 64 // groups, 3, 3)
        desc = dnn.ConvolutionForwardDesc(
            planning_engine(device), src=src, weights=dnn.MemoryDesc(weights, "f16", "any"), groups=groups, padding=1
        )
        return {name: desc.replace(impl=name).resolved.choice.plan.microseconds for name in desc.implementations()}

    fast, slow = estimates(H200), estimates(replace(H200, profile=replace(REFERENCE, bandwidth=1e4)))
    del fast["cuda:direct"]
    assert len(fast) > 1
    assert [name for name in fast if slow[name] < 2 * fast[name]] == []


def test_the_fitter_recovers_shared_and_own_constants_and_mends_the_choices():
    rng, shared = random.Random(0), {"launch": 2.0, "megabyte": 0.3}
    true = {Tiled: Tiled(**shared, product=0.005, overlap=2.0), Plain: Plain(**shared, term=0.003)}
    works = [(10 ** rng.uniform(2, 5), 10 ** rng.uniform(5, 9)) for _ in range(600)]
    problems = [
        [fit.Timing([model().estimate(work)], 1.0, 1.0 + costs.microseconds(work)) for model, costs in true.items()]
        for work in works
    ]
    fitted = fit.fit(problems)
    assert max(fit.losses(problems, fit.constants_of(problems))) > 1.5
    assert max(fit.losses(problems, fitted)) < 1.05
    assert (fitted[Costs, "megabyte"], fitted[Tiled, "product"]) == pytest.approx((0.3, 0.005), rel=0.1)
    for timings in problems:
        assert fit.predicted(timings, fitted) == pytest.approx([timing.measured for timing in timings], rel=0.2)


def test_fitted_constants_replace_only_their_own_defaults(tmp_path, monkeypatch):
    source = "class Own:\n    step: float = {}  # of 1.5 tiles\n\n\nclass Other:\n    step: float = 1.5\n"
    (tmp_path / "own_costs.py").write_text(source.format(1.5))
    monkeypatch.syspath_prepend(tmp_path)
    fit.write({(importlib.import_module("own_costs").Own, "step"): 2.5e-5})
    assert (tmp_path / "own_costs.py").read_text() == source.format("2.5e-05")

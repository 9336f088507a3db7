"""Every seed runs every implementation that the card has. This plans alone, and needs no GPU.

For whole runs of more seeds, on every card: python -m tests.verify.test_coverage FIRST_SEED LAST_SEED
"""

import collections
import functools
import json
import sys
from random import Random

import pytest

from primdesc.cuda.plan.device import DeviceInfo
from primdesc.engine.planning import planning_engine
from primdesc.verify import survey
from primdesc.verify.series import all_series, case_of, families, read_recipe
from tests.cuda.host import A100, H200

CARDS = {
    "T4": DeviceInfo(75, 40, 65536),
    "A100": A100,
    "RTX 3090": DeviceInfo(86, 82, 101376),
    "L4": DeviceInfo(89, 58, 101376),
    "H200": H200,
    "a slice of an H200": DeviceInfo(90, 16, 232448),
    "B200": DeviceInfo(100, 148, 232448),
    "RTX 5090": DeviceInfo(120, 170, 101376),
}


def executions(device, all_of):
    planner = functools.partial(planning_engine, device)
    return collections.Counter(
        (series.family, execution.implementation)
        for series in all_of
        for each in survey.covering(planner, series)
        for execution in each.executions
        if execution.runs_own_kernels
    )


def test_each_implementation_is_the_aim_of_a_regime():
    aims = {(series.family, aim) for series in all_series(0) for aim in series.regime.aims}
    assert aims == set(survey.implementations_on(planning_engine(H200), families()))


@pytest.mark.parametrize("card", CARDS)
def test_a_card_is_excused_only_from_what_its_planners_refuse(card):
    halves = {name: {"dtype": "f16", "tag": "axb"} for name in ("src", "weights", "dst")}
    sizes = {"dims": (2, 64, 8, 8), "channels": 64, "kernel": (1, 1)}
    layer = case_of(read_recipe(json.dumps({"primitive": "convolution", **sizes, **halves})))
    on_h200, accepted = (set(layer.desc(planning_engine(each)).implementations()) for each in (H200, CARDS[card]))
    assert {"cuda:wgmma", "cuda:pointwise"} < on_h200
    assert accepted == on_h200 & {
        name for _, name in survey.implementations_on(planning_engine(CARDS[card]), ["convolution"])
    }


def test_a_kind_that_misses_its_aim_is_drawn_again():
    series = next(each for each in all_series(20261231) if "cuda:pointwise" in each.regime.aims)
    series = series._replace(regime=series.regime._replace(problems=20))
    first_draw = series._replace(regime=series.regime._replace(aims=()))
    names = "convolution", "cuda:pointwise"
    assert executions(H200, [first_draw])[names] == 0
    assert executions(H200, [series])[names] >= 10


def test_every_kind_of_recipe_has_neighbours():
    for series in all_series(0):
        recipe = next(series.recipes())
        assert type(survey.neighbour(recipe, Random(0))) is type(recipe)


if __name__ == "__main__":
    for seed in range(int(sys.argv[1]), int(sys.argv[2]) + 1):
        for card, device in CARDS.items():
            counts = executions(device, all_series(seed))
            least, names = min(
                (counts[names], names) for names in survey.implementations_on(planning_engine(device), families())
            )
            print(f"Seed {seed} on {card}: the fewest executions are {least}, of {' '.join(names)}", flush=True)
            assert least >= 20

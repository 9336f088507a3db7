"""What can be shown of `make sanitize` with no GPU."""

import pytest

from primdesc.engine.planning import planning_engine
from tests.cases import Case
from tests.common import f32
from tests.cuda.host import H200
from tests.sanitize import allowances
from tests.sanitize.__main__ import verdict

CLEAN = "========= ERROR SUMMARY: 0 errors"
RACE = "=========  Race reported between Write access at canary+0x90\n========= RACECHECK SUMMARY: 1 hazard displayed"


@pytest.mark.parametrize(
    ("status", "log", "is_canary", "passes"),
    [
        (0, CLEAN, False, True),
        (1, CLEAN, False, False),  # the program failed
        (0, "", False, False),
        (0, RACE, False, False),
        (1, RACE, True, True),
        (0, CLEAN, True, False),
        (1, "========= Error: Device not supported\n========= ERROR SUMMARY: 1 error", True, False),
    ],
)
def test_only_a_clean_run_and_a_caught_canary_pass(status, log, is_canary, passes):
    assert (verdict(status, log, is_canary) is None) == passes


IMAGES = f32(2, 40, 30, 30)
MAX_POOL = Case("PoolingForward", src=IMAGES, algorithm="max", kernel=2)
MAX_POOL_BACKWARD = Case("PoolingBackward", diff_src=IMAGES, diff_dst=f32(2, 40, 15, 15), hint=MAX_POOL)


@pytest.mark.parametrize(
    ("case", "impl", "arguments"),
    [
        (MAX_POOL, "cuda:tiles", {"src"}),
        (MAX_POOL_BACKWARD, "cuda:tiles", {"diff_dst", "workspace"}),
        (MAX_POOL.but(kernel=30), "cuda:whole_image", {"src"}),
        (Case("Reorder", src=IMAGES, dst=f32(*IMAGES.dims, tag="nhwc")), "cuda:tiled", {"src"}),
        (MAX_POOL, "cuda:direct", set()),
    ],
)
def test_the_allowances_name_kernels_and_parameters_that_exist(case, impl, arguments):
    plan = case.desc(planning_engine(H200), impl=impl).resolved.choice.plan
    assert (allowances.read_in_pieces(plan), allowances.written_unseen(plan)) == (arguments, set())

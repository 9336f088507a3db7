"""What can be shown of `make sanitize` with no GPU."""

import pytest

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

"""Programs that were written against an earlier release keep working."""

import json
from pathlib import Path

import pytest

from tests.compatibility import interface

RELEASES = sorted((Path(__file__).parents[1] / "samples").glob("interface_*.json"))


@pytest.mark.parametrize("part", [*interface.MODULES, "$"])
def test_nothing_that_was_released_is_broken(part):
    if part == "primdesc.torch":
        pytest.importorskip("torch")
    current = interface.of_commands() if part == "$" else interface.of_module(part)
    owners = ["$ ", *(f"{module}." for module in sorted(interface.MODULES, key=len, reverse=True))]
    assert RELEASES
    for release in RELEASES:
        everything = json.loads(release.read_text()).items()
        pinned = {name: listed for name, listed in everything if next(filter(name.startswith, owners))[:-1] == part}
        assert pinned
        assert interface.breaks(pinned, current) == []


@pytest.mark.parametrize(
    ("function", "is_broken"),
    [
        (lambda a, b=1, *, c=2: 0, False),
        (lambda a=0, b=1, added=None, *, more=3, c=2: 0, False),
        (lambda a, b=1, c=2: 0, False),
        (lambda a, b=1: 0, True),
        (lambda renamed, b=1, *, c=2: 0, True),
        (lambda a, added=0, b=1, *, c=2: 0, True),
        (lambda a, *, b=1, c=2: 0, True),
        (lambda a, b=5, *, c=2: 0, True),
        (lambda a, b, *, c=2: 0, True),
        (lambda a, b=1, *, c=2, required: 0, True),
    ],
)
def test_additions_pass_and_breaks_fail(function, is_broken):
    pinned = {"f": interface.parameters(lambda a, b=1, *, c=2: 0)}
    assert bool(interface.breaks(pinned, {"f": interface.parameters(function), "added": None})) == is_broken


def test_a_name_that_is_gone_or_no_longer_called_fails():
    assert interface.breaks({"f": [], "g": None}, {"f": None}) == ["f is gone", "g is gone"]

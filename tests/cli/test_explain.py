"""`primdesc explain`."""

import re
from pathlib import Path

import numpy as np
import pytest

from primdesc.cli import main
from tests import oracle

CASES = [
    ("nChw8c", (2, 17, 5, 5)),
    ("nhwc", (2, 70, 1, 3)),
    ("hwio", (5, 3, 2, 1)),
    ("OIhw4i16o4i", (17, 18, 1, 2)),
    ("OhwI1o4i4o", (5, 5, 1, 2)),
    ("4ohwIO2o4i", (17, 9, 2, 1)),
    ("ba", (1, 1)),
    ("a", (3,)),
]


def explain(capsys, tag, dims, *options):
    """The facts by title, and the lines of the picture."""
    assert main(["explain", tag, "x".join(map(str, dims)), *options]) == 0
    facts, _, picture = capsys.readouterr().out.partition("\n\nMemory")
    return {line[:16].strip(): line[16:] for line in facts.splitlines()}, picture.splitlines()[2:]


def test_the_documented_example_is_what_it_prints(capsys):
    assert main(["explain", "nChw8c", "2x17x5x5"]) == 0
    assert capsys.readouterr().out in (Path(__file__).parents[2] / "docs/command-line.md").read_text()


@pytest.mark.parametrize(("tag", "dims"), CASES)
def test_the_formula_gives_every_offset(capsys, tag, dims):
    facts, _ = explain(capsys, tag, dims)
    names = re.findall("[a-z]", facts["Dims"].partition(" ")[2])
    offsets = eval(facts["Offset"], dict(zip(names, np.indices(dims), strict=True)))
    np.testing.assert_array_equal(offsets, oracle.Layout.from_tag(dims, tag).offsets())


@pytest.mark.parametrize(("tag", "dims"), CASES)
def test_the_picture_shows_what_lies_at_each_offset(capsys, tag, dims):
    layout = oracle.Layout.from_tag(dims, tag)
    lying_at = {offset: ",".join(map(str, index)) for index, offset in np.ndenumerate(layout.offsets())}
    _, (heading, *rows) = explain(capsys, tag, dims)
    shown = {
        int(start) + int(column): cell
        for start, *cells in map(str.split, rows)
        for column, cell in zip(heading.split()[1:], cells, strict=start != "...")
        if column != "..."
    }
    assert shown == {offset: lying_at.get(offset, ".") for offset in shown}
    assert (min(shown), max(shown)) == (0, layout.extent - 1)


def test_a_huge_tensor_gets_a_small_picture(capsys):
    facts, picture = explain(capsys, "ndhwc", (1000, 4096, 100, 1000, 1000), "--dtype", "bfloat16")
    assert facts["Size"] == "409600000000000 elements, 819200000000000 bytes in bf16"
    assert len(picture) < 20 and max(map(len, picture)) <= 100


def test_an_empty_tensor_has_no_picture(capsys):
    facts, picture = explain(capsys, "nChw8c", (2, 0, 5, 5))
    assert (facts["Size"], facts["Padding"], picture) == ("0 elements, 0 bytes in f32", "none", [])


@pytest.mark.parametrize(
    ("tag", "dims", "layout", "names"),
    [
        ("OSpatialIOGroupO4I4:2", (9, 5, 1, 1), "OSpatialIOGroupO4I4:2 = OhwI8o4i = AcdB8a4b", "(o, i, h, w)"),
        ("aBx4b", (2, 5, 3), "aBx4b = aBc4b", "(a, b, c)"),
    ],
)
def test_other_spellings_of_a_layout(capsys, tag, dims, layout, names):
    facts, _ = explain(capsys, tag, dims)
    assert facts["Layout"] == layout and facts["Dims"].endswith(names)


@pytest.mark.parametrize("dims", ["2,3", "(2, 3)", "[2,3]", "2X3", " 2 x 3 "])
def test_other_spellings_of_dims(capsys, dims):
    assert explain(capsys, "ab", [dims])[0]["Dims"] == "2x3 (a, b)"


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["nchw", "2x3"], "has 4 axes; expected 2"),
        (["nChw", "2x3x4x5"], "capital"),
        (["any", "2x3"], "names a layout"),
        (["ab", "2x"], "DIMS is '2x'"),
        (["ab", "2x1.5"], "whole numbers"),
        (["ab", "9999999999x9999999999"], "overflows"),
        (["ab", "2x3", "--dtype", "f8"], "--dtype is 'f8'"),
    ],
)
def test_bad_input_gets_one_line_and_status_2(capsys, arguments, cause):
    assert main(["explain", *arguments]) == 2
    out, err = capsys.readouterr()
    (line,) = err.splitlines()
    assert cause in line and not out

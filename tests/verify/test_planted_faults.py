"""The problems of the default run catch each fault, and pass without it."""

import contextlib
import itertools

import numpy as np
import pytest

import primdesc as dnn
from primdesc.verify.arena import faults
from primdesc.verify.series import all_series, case_of
from tests.verify import planting


def executions(engine, operation, regime, impl):
    """Yield the first plan of `impl` for the first problems of a regime's forward series."""
    for series in all_series(0, [operation]):
        if (series.regime.draw.__name__, series.direction) == (regime, "forward"):
            for recipe in itertools.islice(series.recipes(), 8):
                with contextlib.suppress(dnn.InvalidArgumentError, dnn.UnimplementedError):
                    yield case_of(recipe), [case_of(recipe).desc(engine, impl=impl).query("variant")]


@pytest.mark.parametrize(
    ("fault", "where", "symptom"),
    [
        (planting.HALO_OFF_BY_ONE, ("convolution", "narrow", "cuda:halo"), "elements of dst are wrong"),
        (planting.DROPPED_TAIL, ("reorder", "copies", "cuda:copy"), "elements of dst are wrong"),
        (planting.LONG_TAIL, ("pooling", "planes", "cuda:tiles"), "are wrong"),
        (planting.PADDING_NOT_ZEROED, ("reorder", "transposes", "cuda:direct"), "no output's elements are wrong"),
    ],
    ids=["halo_off_by_one", "dropped_tail", "long_tail", "padding_not_zeroed"],
)
def test_a_planted_fault_is_caught(fault, where, symptom, sound, tmp_path):
    faulty = fault.target(tmp_path)
    for case, variants in executions(faulty.engine(), *where):
        if found := next(faults(faulty.engine, case, variants)):
            assert symptom in found
            assert list(faults(sound.engine, case, variants)) == [None]
            return
    pytest.fail(f"no case shows {fault}")


def test_a_write_past_the_scratchpad_is_caught(monkeypatch):
    series = next(s for s in all_series(0, ["reorder"]) if s.regime.draw.__name__ == "transposes")
    execute = dnn.Primitive.execute

    def overrunning(primitive, stream, **arguments):
        execute(primitive, stream, **arguments)
        scratchpad = arguments["scratchpad"].buffer
        np.lib.stride_tricks.as_strided(scratchpad, (scratchpad.size + 1,))[-1] = 0

    monkeypatch.setattr(dnn.Primitive, "execute", overrunning)
    found = faults(lambda: dnn.Engine("cpu"), case_of(next(series.recipes())), ["cpu:numpy"])
    assert list(found) == ["it wrote past the end of its scratchpad"]

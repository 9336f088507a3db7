import contextlib
import itertools
import json

import numpy as np
import pytest

import primdesc as dnn
from primdesc.ops.registry import operations
from primdesc.verify.arena import Arena, Reference
from primdesc.verify.series import all_series, case_of, read_recipe


def case_with(**fields):
    return case_of(read_recipe(json.dumps(fields)))


@pytest.mark.parametrize("seed", range(3))
def test_every_series_has_valid_recipes_that_survive_their_lines(seed, cpu):
    kinds = set()
    for series in all_series(seed):
        for recipe in itertools.islice(series.recipes(), 20):
            with contextlib.suppress(dnn.InvalidArgumentError):
                desc = case_of(recipe).desc(cpu)
                break
        else:
            pytest.fail(f"{series.key} has no valid recipe")
        again = read_recipe(recipe.line)
        assert (again.line, case_of(again).desc(cpu)) == (recipe.line, desc)
        kinds.add(type(desc.resolved.problem))
    assert kinds == {operation.problem_class for operation in operations().values()}


@pytest.mark.parametrize(
    ("fields", "allowed", "refused"),
    [
        ({"primitive": "reorder", "dims": (50,)}, 0, 1),
        ({"primitive": "pooling", "dims": (1, 1, 50), "kernel": (2,), "options": {"algorithm": "pooling_max"}}, 0, 1),
        ({"primitive": "convolution", "dims": (1, 2, 50), "kernel": (3,)}, 0, 1),
        ({"primitive": "convolution", "dims": (1, 2, 50), "kernel": (3,), "post_ops": [{"name": "tanh"}]}, 50, 999),
        ({"primitive": "softmax", "dims": (4, 500)}, 50, 999),
        ({"primitive": "softmax", "dims": (4, 500), "direction": "backward_data"}, 50, 9999),
        ({"primitive": "softmax", "dims": (4, 500), "dst": {"dtype": "bf16"}}, 1, 3),
    ],
)
def test_the_tolerance_in_steps_of_the_largest_output(fields, allowed, refused, cpu):
    case = case_with(**fields)
    desc = case.desc(cpu)
    arena = Arena(case, desc)
    reference, output = Reference(arena, desc), arena.slots[desc.resolved.problem.output.name]

    def fault(steps):
        image, _ = arena.run(desc)
        elements = output.elements(image)
        elements.view(f"u{elements.itemsize}")[np.argmax(np.abs(elements))] += steps
        return reference.fault_in(image)

    assert fault(allowed) is None
    assert fault(refused).startswith("1 of")


def test_a_changed_input_and_a_write_into_a_gap_are_faults(cpu):
    case = case_with(primitive="softmax", dims=(4, 5), dst={"after": {1: 2}})
    arena = Arena(case, case.desc(cpu))
    reference = Reference(arena, case.desc(cpu))
    for name, byte in (("src", 3), ("dst", 20), ("dst", -1)):
        image, _ = arena.run(case.desc(cpu))
        image[arena.slots[name].first + byte] ^= 1
        assert f"at byte {byte} of {name}" in reference.fault_in(image)

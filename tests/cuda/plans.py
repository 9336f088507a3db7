"""The plans of a case: the chosen one for any GPU, and all that an implementation has."""

from tests import harness
from tests.cuda.host import H200, planning_engine


def plan_of(case, device=H200, impl=None):
    return case.desc(planning_engine(device), impl=impl).resolved.choice.plan


def variants(case, engine, impl):
    """Those of one implementation, fastest first."""
    return [name for name in case.desc(engine, impl=impl).variants() if f"{name}:".startswith(f"{impl}:")]


def check_variants(case, engine, impl, names=None):
    """Every variant of `impl`, or those with these `names`, against one answer of the oracle."""
    desc = case.desc(engine, impl=impl)
    inputs = case.inputs(desc)
    expected = case.expected(inputs)
    for variant in names or variants(case, engine, impl):
        got = case.run(engine, inputs, case.desc(engine, impl=variant))
        for name, want in expected.items():
            dtype, tolerance = desc.arg_desc(name).dtype, case.tolerance
            harness.assert_rounds_to(got[name], want, dtype, rtol=tolerance, atol=tolerance, name=f"{variant} {case}")

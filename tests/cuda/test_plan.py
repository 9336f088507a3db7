"""Plans as plain data: one after another, and made on first use."""

import pytest

from primdesc.cuda.plan.plan import KernelLaunch, Plan, deferred


def plan(path, **fields):
    return Plan(path, (KernelLaunch(path, {}, {}, 1),), **fields)


def paths(plan):
    """Return the launches of a plan, and then those of each fallback."""
    return [" ".join(launch.path for launch in plan.launches), *(paths(plan.fallback) if plan.fallback else ())]


def test_a_fallback_does_the_work_of_both_plans():
    a, b = plan("a"), plan("b")
    wide_a, wide_b = plan("wide_a", fallback=a), plan("wide_b", fallback=b)
    assert paths(a.then(b)) == ["a b"]
    assert paths(wide_a.then(b)) == ["wide_a b", "a b"]
    assert paths(a.then(wide_b)) == ["a wide_b", "a b"]
    assert paths(plan("wider_a", fallback=wide_a).then(wide_b)) == ["wider_a wide_b", "wide_a b", "a b"]


def test_tables_and_temporaries_are_joined():
    first = plan("a", temporaries={"shared": 512, "own": 256}, constants={"x": b"1"})
    second = plan("b", temporaries={"shared": 256}, constants={"x": b"1", "y": b"2"})
    assert first.then(second).temporaries == second.then(first).temporaries == {"shared": 512, "own": 256}
    assert first.then(second).constants == {"x": b"1", "y": b"2"}
    with pytest.raises(AssertionError):
        dict(first.then(second.but(constants={"x": b"other"})).constants)


def test_a_deferred_fallback_is_made_once_and_only_when_it_is_used():
    made = []
    both = plan("wide_a", fallback=deferred(lambda: made.append("a") or plan("a"))).then(plan("b"))
    assert (both.scratchpad_bytes, made) == (0, [])
    assert paths(both) == paths(both) == ["wide_a b", "a b"]
    assert made == ["a"]


def test_launches_are_built_once_and_only_when_they_are_read():
    built = []
    both = Plan("", lambda: built.append("a") or plan("a").launches).but(variant="other").then(plan("b"))
    assert (both.variant, both.scratchpad_bytes, built) == ("other", 0, [])
    assert paths(both) == paths(both) == ["a b"]
    assert built == ["a"]


def test_the_scratchpad_serves_a_fallback_that_needs_more():
    fallback = deferred(lambda: plan("a", temporaries={"sums": 1024}), scratchpad_bytes=1024)
    assert plan("wide_a", fallback=fallback).then(plan("b", temporaries={"own": 256})).scratchpad_bytes == 1280

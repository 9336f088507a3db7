"""Choosing an implementation for a problem, and saying why."""

import heapq
import itertools
from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple

from primdesc.base.errors import UnimplementedError
from primdesc.core import tuning_file
from primdesc.ir.backend import Backend
from primdesc.ir.implementation import Bound, Implementation, Plan, Unsupported
from primdesc.ir.problem import Problem


class Choice(NamedTuple):
    """An implementation and one of its plans."""

    name: str
    plan: Plan
    tuned: bool = False  # whether it came from the tuning file

    @property
    def variant(self) -> str:
        """The name that `impl=` takes to get this very plan."""
        return f"{self.name}:{self.plan.variant}" if self.plan.variant else self.name


class Refusal(NamedTuple):
    """The reason why an implementation does not run a problem."""

    name: str
    reason: str


def choices(backend: Backend, problem: Problem) -> Iterator[Choice]:
    """Yield every plan, fastest first. A planner is asked for more only while its last `Bound` might win."""
    by_implementation = (_answers(each, problem, backend.device) for each in backend.implementations(problem))
    return (answer for answer in _in_order(by_implementation) if isinstance(answer, Choice))


def answers(backend: Backend, problem: Problem) -> Iterator[Choice | Refusal]:
    """Yield the same plans as `choices`, and every refusal. For those, each planner must go on to its first plan."""

    def verdicts(implementation: Implementation) -> Iterator[Choice | Refusal]:
        rest = (each for each in _answers(implementation, problem, backend.device) if not isinstance(each, Bound))
        yield next(rest, Refusal(implementation.name, "it has no plan for this problem"))
        yield from rest

    return _in_order(map(verdicts, backend.implementations(problem)))


def _in_order(by_implementation: Iterable[Iterator[Choice | Refusal | Bound]]) -> Iterator[Choice | Refusal]:
    """Take implementations in their listed order, except that neighbours whose plans have an estimate go by that."""
    rivals: list[Iterator[Any]] = []
    for rest in by_implementation:
        first = next(rest, None)
        if isinstance(first, Refusal):
            yield first
        elif isinstance(first, Bound) or (first and first.plan.microseconds is not None):
            rivals.append(itertools.chain([first], rest))
        elif first:
            yield from _by_estimate(*rivals)
            yield from _by_estimate(itertools.chain([first], rest))
    yield from _by_estimate(*rivals)


def _by_estimate(*rivals: Iterator[Choice | Refusal | Bound]) -> Iterator[Choice | Refusal]:
    def estimate(answer: Choice | Refusal | Bound) -> float:
        timed = answer.plan if isinstance(answer, Choice) else answer
        return 0.0 if isinstance(timed, Refusal) else timed.microseconds or 0.0

    return (answer for answer in heapq.merge(*rivals, key=estimate) if not isinstance(answer, Bound))


def _answers(implementation: Implementation, problem: Problem, device: object) -> Iterator[Choice | Refusal | Bound]:
    try:
        for plan in implementation.plans(problem, device):
            yield plan if isinstance(plan, Bound) else Choice(implementation.name, plan)
    except Unsupported as refusal:
        yield Refusal(implementation.name, str(refusal))


def choose(backend: Backend, problem: Problem, impl: str | None = None) -> Choice:
    """Return the fastest plan that `impl` names. With no `impl`, it is a stored winner, or else the fastest of all."""
    if impl is None:
        winner = tuning_file.winner(backend, problem)
        if winner and (tuned := _named(backend, problem, winner)):  # a later release may not have that plan
            return tuned._replace(tuned=True)
        chosen = next(choices(backend, problem), None)
    else:
        chosen = _named(backend, problem, impl)
    if chosen:
        return chosen
    wanted = "no implementation" if impl is None else f"impl is {impl!r}, and nothing of that name"
    verdicts = (
        f"{answer.name} accepts it" if isinstance(answer, Choice) else f"{answer.name} refuses: {answer.reason}"
        for answer in answers(backend, problem)
    )
    raise UnimplementedError("; ".join([f"{wanted} runs this problem", *dict.fromkeys(verdicts)]))


def _named(backend: Backend, problem: Problem, impl: str) -> Choice | None:
    """Return the best plan of the implementation `impl`, or the very plan that it names."""
    for implementation in backend.implementations(problem):
        if f"{impl}:".startswith(f"{implementation.name}:"):
            for answer in _answers(implementation, problem, backend.device):
                if isinstance(answer, Choice) and impl in (answer.name, answer.variant):
                    return answer
    return None


def passed_over(backend: Backend, problem: Problem, chosen: Choice) -> Iterator[Choice | Refusal]:
    """Yield the answers that come before the first plan of the chosen implementation."""
    every = answers(backend, problem)
    return itertools.takewhile(lambda answer: isinstance(answer, Refusal) or answer.name != chosen.name, every)


def explain(backend: Backend, problem: Problem, chosen: Choice) -> str:
    """Say which plan runs, and what became of each implementation that is listed as faster."""
    lines = [f"{chosen.name} runs it: {chosen.plan.summary}"]
    if chosen.tuned:
        lines.append(f"Tuning chose {chosen.variant}, and stored it in {tuning_file.path()}.")
    accepts = "accepts it too, but lost the tuning." if chosen.tuned else "accepts it too; leave out impl= to get it."
    faster: dict[str, str] = {}
    for answer in passed_over(backend, problem, chosen):
        faster.setdefault(answer.name, accepts if isinstance(answer, Choice) else f"refuses: {answer.reason}.")
    return "\n".join([*lines, *(f"{name} {verdict}" for name, verdict in faster.items())])

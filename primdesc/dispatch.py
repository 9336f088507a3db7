"""Choosing an implementation for a problem, and saying why."""

from collections.abc import Iterator
from typing import NamedTuple

from primdesc.backend import Backend, Implementation, Plan, Unsupported
from primdesc.errors import UnimplementedError
from primdesc.problems import Problem


class Choice(NamedTuple):
    """An implementation and one of its plans."""

    name: str
    plan: Plan

    @property
    def variant(self) -> str:
        """What `impl=` takes to get this very plan."""
        return f"{self.name}:{self.plan.variant}" if self.plan.variant else self.name


class Refusal(NamedTuple):
    """Why an implementation does not run a problem."""

    name: str
    reason: str


def answers(backend: Backend, problem: Problem) -> Iterator[Choice | Refusal]:
    """Every plan and every refusal, fastest first. Plans are made only as they are asked for."""
    for implementation in backend.implementations(problem):
        yield from _answers(implementation, problem, backend.device)


def _answers(implementation: Implementation, problem: Problem, device: object) -> Iterator[Choice | Refusal]:
    try:
        for plan in implementation.plans(problem, device):
            yield Choice(implementation.name, plan)
    except Unsupported as refusal:
        yield Refusal(implementation.name, str(refusal))


def choose(backend: Backend, problem: Problem, impl: str | None = None) -> Choice:
    """The fastest plan, or the fastest of those that `impl` names."""
    passed = []
    for answer in answers(backend, problem):
        if isinstance(answer, Choice) and impl in (None, answer.name, answer.variant):
            return answer
        passed.append(answer)
    wanted = "no implementation" if impl is None else f"impl is {impl!r}, and nothing of that name"
    found = [f"{a.variant} accepts it" if isinstance(a, Choice) else f"{a.name} refuses: {a.reason}" for a in passed]
    raise UnimplementedError("; ".join([f"{wanted} runs this problem", *found]))


def explain(backend: Backend, problem: Problem, chosen: Choice) -> str:
    """Which plan runs, and what became of each implementation that is listed as faster."""
    lines = [f"{chosen.name} runs it: {chosen.plan.summary}"]
    faster: dict[str, str] = {}
    for answer in answers(backend, problem):
        if answer.name == chosen.name:
            break
        accepts = "accepts it too; leave out impl= to get it."
        faster.setdefault(answer.name, accepts if isinstance(answer, Choice) else f"refuses: {answer.reason}.")
    return "\n".join([*lines, *(f"{name} {verdict}" for name, verdict in faster.items())])

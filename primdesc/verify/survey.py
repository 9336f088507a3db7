"""Planning recipes with no GPU, to learn what each will execute and compile, until every implementation runs."""

import collections
from collections.abc import Callable, Iterable, Iterator, Sequence
from random import Random
from typing import Any, NamedTuple, TypeAlias

import primdesc as dnn
from primdesc.cases.draw import Recipe, View
from primdesc.cuda.plan.plan import Kernel, Plan
from primdesc.ops.registry import operations
from primdesc.verify.arena import Slot, slots_of
from primdesc.verify.series import Series, case_of

_NEIGHBOURS = 5
_DRAWS_A_PROBLEM = 3  # a series gives up after this many times its length
_ENOUGH_EXECUTIONS = 1100  # of a series: some problems have a hundred plans
_MARGIN, _MIN_GROWTH = 1.1, 1.25  # of a stretch, so that planning again once is enough as a rule

_MAX_DRAWS = 40  # of a series' kind, so that a planner that refuses everything ends the run with a failure


class Execution(NamedTuple):
    """One plan of a recipe."""

    family: str  # the operation whose kernels it runs
    implementation: str
    variant: str
    falls_back: bool  # whether a pointer is not aligned as the plan needs, so that its fallback runs
    kernels: tuple[Kernel, ...]  # the ones that it launches
    loads: tuple[Kernel, ...]  # the ones that it needs compiled

    @property
    def key(self) -> tuple[str, str]:
        """The row of a report that counts it."""
        return self.family, self.implementation

    @property
    def runs_own_kernels(self) -> bool:
        """Whether it tests its implementation. An empty problem launches nothing."""
        return bool(self.kernels) and not self.falls_back


class Planned(NamedTuple):
    """A recipe and all its plans, or the error that a planner raised."""

    recipe: Recipe
    executions: tuple[Execution, ...] = ()
    error: str | None = None

    @property
    def kernels(self) -> list[Kernel]:
        return list(dict.fromkeys(kernel for execution in self.executions for kernel in execution.loads))

    def only(self, impl: str) -> "Planned":
        """Return the problem with just the plans that `impl` names: all those of an implementation, or one variant."""
        return self._replace(executions=tuple(e for e in self.executions if impl in (e.implementation, e.variant)))


Surveys: TypeAlias = Sequence[Sequence[Planned]]  # the problems of each series


def planned(engine: dnn.Engine, recipe: Recipe) -> Planned:
    """Return every plan of every implementation that accepts the recipe. If that is not valid, this raises."""
    case = case_of(recipe)
    slots = slots_of(case, case.desc(dnn.Engine("cpu")))
    try:
        return Planned(recipe, tuple(_execution(desc, slots) for desc in case.desc(engine).alternatives()))
    except Exception as error:  # the CPU engine takes the problem, so whatever this is, it is a finding
        return Planned(recipe, error=f"planning raised {type(error).__name__}: {error}")


def plans_tried(desc: dnn.PrimitiveDesc, slots: dict[str, Slot]) -> list[Plan]:
    """Return the descriptor's plan, and its fallbacks up to the one that runs on arguments in these slots."""
    plans: list[Any] = [desc.resolved.choice.plan]
    while any(slots[name].first % nbytes for name, nbytes in plans[-1].alignments if name in slots):
        plans.append(plans[-1].fallback)
    return plans


def _execution(desc: dnn.PrimitiveDesc, slots: dict[str, Slot]) -> Execution:
    plans = plans_tried(desc, slots)
    kernels = [tuple(launch.kernel for launch in plan.launches) for plan in plans]
    names = operations()[desc.kind].family, desc.query("impl_info"), desc.query("variant")
    return Execution(*names, len(plans) > 1, kernels[-1], sum(kernels, ()))


def survey(engine: Callable[[], dnn.Engine], series: Series) -> Iterator[Planned]:
    """Yield the problems of a series, planned.

    Compiling is what takes the time. So a problem that would take the series past its share of kernels is dropped
    whole, and neighbours of the kept ones are tried in its place. The first two are always kept: one problem, at even
    and at odd pointers.
    """
    kept: list[Recipe] = []
    neighbours: list[Recipe] = []
    kernels: set[Kernel] = set()
    fresh, random = series.recipes(), Random(series.key)
    budget, executions, plans = series.regime.spare_kernels, 0, 0
    length, enough = round(series.stretch * series.regime.problems), series.stretch * _ENOUGH_EXECUTIONS
    for _ in range(_DRAWS_A_PROBLEM * length):
        is_fresh, recipe = (False, neighbours.pop()) if neighbours else (True, next(fresh))
        try:
            found = planned(engine(), recipe)
        except dnn.InvalidArgumentError:  # such as a window that is larger than the image
            continue
        new, plans = set(found.kernels) - kernels, plans + len(found.executions)
        budget += len(new) if len(kept) < 2 else 0
        if len(kernels) + len(new) <= budget:
            kernels, executions = kernels | new, executions + len(found.executions)
            kept.append(recipe)
            yield found
        elif is_fresh:
            neighbours = [neighbour(random.choice(kept), random) for _ in range(_NEIGHBOURS)]
        if len(kept) == length or executions >= enough or plans >= 2 * enough:
            return


def neighbour(recipe: Recipe, random: Random) -> Recipe:
    """Return the recipe with other values, even pointers, and a batch or one spatial size that differs a little."""
    dims = [max(dim, 1) for dim in recipe.dims]
    axis = random.choice([0, *range(2, len(dims))] if random.random() < 0.5 else [0])
    dims[axis] += random.choice([step for step in (-2, -1, 1, 2) if dims[axis] + step > 0])
    views = {name: view.model_copy(update={"shift": 0}) for name, view in recipe if isinstance(view, View)}
    return recipe.model_copy(update={"dims": dims, "seed": random.randrange(10**6), **views})


def implementations_on(engine: dnn.Engine, families: Iterable[str]) -> list[tuple[str, str]]:
    """List each (operation, implementation) that the engine's card has."""
    listed = {family: operations()[family].problem_class.implementations("cuda") for family in families}
    return [(family, each.name) for family in listed for each in listed[family] if _has(engine, each.name)]


def _has(engine: dnn.Engine, implementation: str) -> bool:
    """Tell by its name whether a card has an implementation. Its planner might wrongly refuse everything."""
    device: Any = engine.backend.device
    needs = {"cuda:wgmma": device.sm == 90, "cuda:direct": True}
    return bool(needs.get(implementation, device.sm >= 80))


def at_least(executions: int, plan: Callable[[Sequence[Series]], Surveys], all_series: Sequence[Series]) -> Surveys:
    """Return `plan(all_series)`, with every series stretched until they hold that many executions, or stop growing."""
    surveys, stretch, before = plan(all_series), 1.0, 0
    while _MARGIN * before < (count := _count(surveys)) < executions:
        stretch, before = stretch * max(_MARGIN * executions / count, _MIN_GROWTH), count
        surveys = plan([series._replace(stretch=stretch) for series in all_series])
    return surveys


def _count(surveys: Surveys) -> int:
    return sum(e.runs_own_kernels for series in surveys for each in series for e in each.executions)


def covering(planner: Callable[[], dnn.Engine], series: Series) -> Iterator[Planned]:
    """Plan a series, and draw its kind again until the implementations that its regime aims at run often enough."""
    aims = [name for name in series.regime.aims if _has(planner(), name)]
    for draw in range(_MAX_DRAWS):
        found = list(survey(planner, series._replace(key=f"{series.key} {draw}") if draw else series))
        counts = collections.Counter(e.implementation for each in found for e in each.executions if e.runs_own_kernels)
        is_finding = any(each.error for each in found)
        if is_finding or all(counts[name] >= series.regime.problems // 2 for name in aims):
            break
    yield from found

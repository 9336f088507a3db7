"""All that a run will time. Describing compiles nothing, so bad options show before any wait."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace

import primdesc as dnn
from primdesc.bench.descriptors import applicable, describe
from primdesc.bench.layers import Layer
from primdesc.bench.settings import Settings
from primdesc.bench.shapes import Problem, Reorder
from primdesc.tuning import candidates


@dataclass(frozen=True)
class Trial:
    """One problem on one set of data, for each implementation asked for."""

    problem: Problem
    settings: Settings
    descs: Mapping[str | None, dnn.PrimitiveDesc]  # by `impl`
    forward: dnn.PrimitiveDesc | None  # writes the dst or workspace that a backward softmax or pooling reads
    f16: dnn.PrimitiveDesc | None  # the contender where PyTorch lacks the types


@dataclass
class Section:
    """A list under one combination of settings, `impl` aside."""

    source: str
    settings: Settings
    trials: list[Trial] = field(default_factory=list)
    skipped: list[tuple[str | None, str, str]] = field(default_factory=list)  # impl, label and reason

    def add(self, engine: dnn.Engine, problem: Problem, impls: Sequence[str | None]) -> None:
        """Describe the problem for each implementation, or note why that refuses."""
        settings, descs = self.settings, {}
        for impl in impls:
            try:
                descs[impl] = describe(engine, problem, replace(settings, impl=impl))
            except dnn.UnimplementedError as refusal:
                self.skipped.append((impl, problem.label, str(refusal)))
        if not descs:
            return
        forward = f16 = None
        if not settings.is_forward and not isinstance(problem, Layer):
            forward = describe(engine, problem, replace(settings, direction="FWD_D"))
        if not _torch_has_types(problem, settings):
            f16 = describe(engine, problem, replace(settings, dtype="f16"))
        self.trials.append(Trial(problem, settings, descs, forward, f16))

    def descriptors(self) -> Iterator[dnn.PrimitiveDesc]:
        """Those whose kernels it needs."""
        for trial in self.trials:
            yield from filter(None, [*trial.descs.values(), trial.forward, trial.f16])
            if self.settings.tuned:
                yield from candidates(trial.descs[None])


def schedule(
    engine: dnn.Engine,
    lists: Mapping[str, Sequence[Problem]],
    combinations: Sequence[Settings],
    impls: Sequence[str | None],
) -> list[Section]:
    """Each list under each combination, once: those that differ in nothing that applies to a problem are one."""
    sections: list[Section] = []
    for source, problems in lists.items():
        by_settings: dict[Settings, Section] = {}
        for settings, problem in dict.fromkeys((applicable(p, s), p) for s in combinations for p in problems):
            by_settings.setdefault(settings, Section(source, settings)).add(engine, problem, impls)
        sections += by_settings.values()
    return sections


def _torch_has_types(problem: Problem, settings: Settings) -> bool:
    types = set(settings.types)
    return isinstance(problem, Reorder) or (len(types) == 1 and types <= {"f16", "bf16", "f32", "f64"})

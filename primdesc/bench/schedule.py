"""All that a run will time. Describing compiles nothing, so bad options show before any wait."""

import contextlib
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace

import primdesc as dnn
from primdesc.bench.descriptors import applicable, describe
from primdesc.bench.jobs import Batch, Job, Skip
from primdesc.bench.layers import Layer
from primdesc.bench.settings import Settings
from primdesc.bench.shapes import Problem, Reorder
from primdesc.core.tuning import candidates


@dataclass(frozen=True)
class Trial:
    """One problem on one set of data, for each implementation asked for."""

    problem: Problem
    settings: Settings
    descs: Mapping[str | None, dnn.PrimitiveDesc]  # by `impl`
    forward: dnn.PrimitiveDesc | None  # writes the dst or workspace that a backward softmax or pooling reads
    f16: dnn.PrimitiveDesc | None  # the contender where PyTorch lacks the types
    logged_us: float | None = None
    is_mixed: bool = False

    @property
    def suits_torch(self) -> bool:
        """Whether PyTorch has the types and the attributes."""
        types = set(self.settings.types)
        has_types = isinstance(self.problem, Reorder) or (len(types) == 1 and types <= {"f16", "bf16", "f32", "f64"})
        return has_types and self.settings.is_plain


@dataclass
class Section:
    """A list under one combination of settings, `impl` aside; or all of a file that gives settings of its own."""

    source: str
    settings: Settings  # of its first job
    is_mixed: bool = False
    trials: list[Trial] = field(default_factory=list)
    skipped: list[tuple[str | None, Skip]] = field(default_factory=list)  # each with the `impl` that refused

    def add(self, engine: dnn.Engine, job: Job, impls: Sequence[str | None]) -> None:
        """Describe the problem for each implementation, or note why that refuses."""
        problem, settings, descs = job.problem, job.settings, {}
        for impl in impls:
            try:
                descs[impl] = describe(engine, problem, replace(settings, impl=impl))
            except (dnn.UnimplementedError, dnn.InvalidArgumentError) as refusal:
                lines = problem.count if self.is_mixed and not problem.name else 1
                self.skipped.append((impl, Skip(job.where, problem.label, str(refusal), lines)))
        if not descs:
            return
        forward = None
        if not settings.is_forward and not isinstance(problem, Layer):
            try:
                forward = describe(engine, problem, replace(settings, direction="FWD_D", inplace=False))
            except (dnn.UnimplementedError, dnn.InvalidArgumentError) as refusal:
                self.skipped += [(impl, Skip(job.where, problem.label, f"its forward: {refusal}")) for impl in descs]
                return
        trial = Trial(problem, settings, descs, forward, None, job.logged_us, self.is_mixed)
        if not trial.suits_torch and settings.attributes is None and settings.is_plain:
            with contextlib.suppress(dnn.UnimplementedError, dnn.InvalidArgumentError):  # it then has no contender
                trial = replace(trial, f16=describe(engine, problem, replace(settings, dtype="f16")))
        self.trials.append(trial)

    def descriptors(self) -> Iterator[dnn.PrimitiveDesc]:
        """Those whose kernels it needs."""
        for trial in self.trials:
            yield from filter(None, [*trial.descs.values(), trial.forward, trial.f16])
            if trial.settings.tuned:
                yield from candidates(trial.descs[None])


def schedule(engine: dnn.Engine, batches: Mapping[str, Batch], impls: Sequence[str | None] = (None,)) -> list[Section]:
    """The jobs of each source. Those of one line that differ in nothing that applies to their problem are one."""
    sections: list[Section] = []
    for source, batch in batches.items():
        by_settings: dict[Settings | None, Section] = {}
        for job in dict.fromkeys(job._replace(settings=applicable(job.problem, job.settings)) for job in batch.jobs):
            key = None if batch.is_mixed else job.settings
            by_settings.setdefault(key, Section(source, job.settings, batch.is_mixed)).add(engine, job, impls)
        sections += by_settings.values()
    return sections

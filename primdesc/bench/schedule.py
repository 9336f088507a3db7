"""All that a run will time. Describing compiles nothing, so bad options show before any wait."""

import contextlib
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace

import primdesc as dnn
from primdesc.bench.descriptors import applicable, describe, operation_of
from primdesc.bench.jobs import Batch, Job, Skip
from primdesc.cases.case import Case
from primdesc.cases.settings import Settings
from primdesc.core.tuning import candidates

_REFUSALS = dnn.UnimplementedError, dnn.InvalidArgumentError


@dataclass(frozen=True)
class Contest:
    """The descriptors that are timed for one job, on one set of data."""

    job: Job
    case: Case
    descs: Mapping[str | None, dnn.PrimitiveDesc]  # by `impl`
    forward: dnn.PrimitiveDesc | None  # of the case's hint, which writes what a backward pass reads
    f16: dnn.PrimitiveDesc | None  # the contender where PyTorch lacks the types
    is_mixed: bool  # as its `Section` is


@dataclass
class Section:
    """A list under one combination of settings, `impl` aside; or all of a file that gives settings of its own."""

    source: str
    settings: Settings  # of its first job
    is_mixed: bool = False
    contests: list[Contest] = field(default_factory=list)
    skipped: list[tuple[str | None, Skip]] = field(default_factory=list)  # each with the `impl` that refused

    def add(self, engine: dnn.Engine, job: Job, impls: Sequence[str | None]) -> None:
        """Describe the problem for each implementation, or note why that refuses."""
        problem, settings, operation, descs = job.problem, job.settings, operation_of(job.problem), {}
        for impl in impls:
            try:
                case = operation.listed_case(problem, settings)
                forward = case.hint.desc(engine) if case.hint else None
                descs[impl] = case.desc(engine, impl=impl)
            except _REFUSALS as refusal:
                lines = problem.count if self.is_mixed and not problem.name else 1
                self.skipped.append((impl, Skip(job.where, problem.label, str(refusal), lines)))
        if not descs:
            return
        f16 = None
        if not operation.suits_torch(settings) and settings.attributes is None and settings.is_plain:
            with contextlib.suppress(*_REFUSALS):  # it then has no contender
                f16 = describe(engine, problem, replace(settings, dtype="f16"))
        self.contests.append(Contest(job, case, descs, forward, f16, self.is_mixed))

    def descriptors(self) -> Iterator[dnn.PrimitiveDesc]:
        """Yield the descriptors whose kernels it needs."""
        for contest in self.contests:
            yield from filter(None, [*contest.descs.values(), contest.forward, contest.f16])
            if contest.job.settings.tuned:
                yield from candidates(contest.descs[None])


def schedule(engine: dnn.Engine, batches: Mapping[str, Batch], impls: Sequence[str | None] = (None,)) -> list[Section]:
    """Return the sections of each source. Jobs that differ in nothing that applies to their problem are one."""
    sections: list[Section] = []
    for source, batch in batches.items():
        by_settings: dict[Settings | None, Section] = {}
        for job in dict.fromkeys(job._replace(settings=applicable(job.problem, job.settings)) for job in batch.jobs):
            key = None if batch.is_mixed else job.settings
            by_settings.setdefault(key, Section(source, job.settings, batch.is_mixed)).add(engine, job, impls)
        sections += by_settings.values()
    return sections

"""The descriptors that a run will time. Describing compiles nothing, so bad options show before any wait."""

import contextlib
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import primdesc as dnn
from primdesc.base.errors import check_implemented
from primdesc.bench.jobs import Batch, Job, Skip
from primdesc.cases.operation import Case
from primdesc.cases.settings import DIRECTIONS, Settings
from primdesc.cases.shapes import Layer, ListedProblem
from primdesc.core.tuning import candidates
from primdesc.ops.registry import drivers

_REFUSALS = dnn.UnimplementedError, dnn.InvalidArgumentError


def describe(engine: dnn.Engine, problem: ListedProblem, settings: Settings) -> dnn.PrimitiveDesc:
    """Return the descriptor of `problem` under these settings."""
    return _case(problem, settings).desc(engine)


def applicable(problem: ListedProblem, settings: Settings) -> Settings:
    """Reset the settings that mean nothing to this problem, so that a run can mix kinds and directions."""
    operation, is_layer = drivers()[problem.driver], isinstance(problem, Layer)
    return replace(
        settings,
        tag=settings.tag if is_layer else "",
        fused=settings.fused and is_layer and settings.is_forward,
        fpmath=settings.fpmath if operation.is_gemm and settings.types.src == "f32" else "strict",
        direction=settings.direction if "dir" in operation.setting_options else "FWD_I",
        inplace=settings.inplace and "inplace" in operation.setting_options,
    )


def _case(problem: Any, given: Settings) -> Case:
    operation, settings = drivers()[problem.driver], applicable(problem, given)
    passes, direction = operation.passes, DIRECTIONS[settings.direction][0]
    takes_bias = "bias" in passes["forward"].tensors
    known = [name for name, (way, _) in DIRECTIONS.items() if way in passes and (takes_bias or name[-1] != "B")]
    check_implemented(
        settings.direction in known,
        f"direction is {settings.direction}, which {operation.kind} does not have; expected one of {', '.join(known)}",
    )
    keywords, options = operation.keywords(problem, settings), operation.problem_options.items()
    keywords |= {option.keyword: option.value(problem[name]) for name, option in options if option.keyword}
    implied = keywords.pop("attr", {})
    case = operation.case(direction, keywords, settings.direction == "FWD_I")
    case.keywords["impl"] = settings.impl
    # A graph would time the allocation of the library's scratchpad. A copy needs one only in place.
    case.attributes = {"fpmath": given.fpmath, "scratchpad": "library" if operation.is_copy else "user", **implied}
    if settings.attributes:
        output = keywords["dst" if settings.is_forward else "src"]
        has_groups_axis = "weights" in keywords and keywords["weights"].ndims > output.ndims
        case.attributes |= settings.attributes.keywords(output.dims, has_groups_axis)
    if settings.inplace:
        is_alike = keywords["dst"].is_any or keywords["src"] == keywords["dst"]
        check_implemented(is_alike, "in place, src and dst must have one type and layout")
        case.in_place = passes[direction].tensors[0]
    return case


@dataclass(frozen=True)
class Contest:
    """The descriptors that are timed for one job, on one set of data."""

    job: Job
    in_place: str | None  # the input that is also the output
    descs: Mapping[str | None, dnn.PrimitiveDesc]  # by `impl`
    forward: dnn.PrimitiveDesc | None  # the pass that writes what a backward pass reads
    f16: dnn.PrimitiveDesc | None  # the contender where PyTorch lacks the types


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
        problem, settings, descs = job.problem, job.settings, {}
        for impl in impls:
            try:
                case = _case(problem, settings)
                forward = case.hint.desc(engine) if case.hint else None
                descs[impl] = case.desc(engine, impl=impl)
            except _REFUSALS as refusal:
                lines = problem.count if self.is_mixed and not problem.name else 1
                self.skipped.append((impl, Skip(job.where, problem.label, str(refusal), lines)))
        if not descs:
            return
        f16 = None
        if not job.suits_torch and settings.attributes is None and settings.is_plain:
            with contextlib.suppress(*_REFUSALS):  # it then has no contender
                f16 = describe(engine, problem, replace(settings, dtype="f16"))
        self.contests.append(Contest(job, case.in_place, descs, forward, f16))

    def descriptors(self) -> Iterator[dnn.PrimitiveDesc]:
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

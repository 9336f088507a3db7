"""Measuring problems beside the peer."""

from __future__ import annotations

import contextlib
import logging
from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import TYPE_CHECKING, Literal, TypeAlias

import primdesc as dnn
from primdesc.bench import checking, floor
from primdesc.bench.descriptors import Contest, Section
from primdesc.bench.jobs import Job
from primdesc.bench.report import Report, Result
from primdesc.core.operands import Operands, adapted, random_operands
from primdesc.core.timing import Recording, race, record, rotating_operands, timing_stream
from primdesc.core.tuning import candidates

if TYPE_CHECKING:
    from primdesc.bench.peer import Peer

# What PyTorch does, each with all before it: nothing, judge results, be timed, be timed through `torch.compile`.
PeerRole: TypeAlias = Literal["none", "judge", "eager", "compiled"]

_log = logging.getLogger(__name__)


class Runner:
    """One run: an engine, its peer and its rates. `report` gathers the results."""

    def __init__(self, engine: dnn.Engine, role: PeerRole = "eager", by_reference: bool = False) -> None:
        """With `by_reference`, NumPy judges every result. Without, it judges those that a peer cannot."""
        self._stream, self._role, self._by_reference = timing_stream(engine), role, by_reference
        self._peer = None if role == "none" else _find_peer(self._stream, by_reference)
        versions = {"primdesc": dnn.__version__, **(self._peer.versions if self._peer else {})}
        self.report = Report(system={**engine.info, **versions}, rates=[], results=[])

    def rates(self, job: Job) -> floor.Rates:
        """Return the rates behind a job's floor, which are measured when they are first needed."""
        arithmetic = floor.arithmetic_of(job.settings) if job.operation.is_gemm else ""
        known = self.report.rates
        if not any(rates.arithmetic == arithmetic for rates in known):
            copy = known[0].copy_bytes_per_second if known else floor.copy_rate(self._stream)
            known.append(floor.Rates(copy, floor.matmul_rate(self._stream, arithmetic, self._peer), arithmetic))
        return next(rates for rates in known if rates.arithmetic == arithmetic)

    def peer_name(self, contest: Contest) -> str | None:
        """Return the name of what a contest's descriptors are timed beside."""
        if contest.f16:
            return "our f16"
        peer = self._peer_for(contest.job) if self._role != "judge" and contest.job.suits_torch else None
        if peer is None:
            return None
        return str(contest.job.operation.peer.gpu_library) if peer.on_gpu else "PyTorch"

    def run(self, section: Section, contest: Contest) -> Iterator[Result]:
        """Time and check each implementation. The first takes turns with the peer, whose time serves for the rest."""
        stream, job, in_place = self._stream, contest.job, contest.in_place
        problem, settings, tolerance = job.problem, job.settings, checking.tolerance_of(job.operation, job.settings)
        if self._peer:
            self._peer.make_room()
        operand_sets = self._operands(contest)
        judge = self._peers_judge(contest, operand_sets[-1])
        rivals, descs = self._rivals(contest, operand_sets), contest.descs
        if settings.tuned:
            rivals["untuned_us"] = self._record(candidates(descs[None])[0], operand_sets, contest)[0]
            descs = {None: dnn.tune(descs[None])}
        rival_times: dict[str, float] = {}
        for impl, desc in descs.items():
            ours, last = self._record(desc, operand_sets, contest)
            outputs = checking.run_once(stream, desc, last, in_place)
            error = judge(outputs) if judge else None
            if judge is None and (self._by_reference or self._peer):
                error = checking.error(desc, {**operand_sets[-1], **last}, outputs, tolerance)
            is_steady = checking.repeats_leave_the_same(desc) and not in_place
            again = last if is_steady else checking.run_once(stream, desc, last, in_place)  # the timing fills `last`
            *their_times, time_us = race(stream, [*rivals.values(), ours])
            rival_times.update(zip(rivals, their_times, strict=True))
            rivals = {}
            result = Result(
                source=section.source,
                is_mixed=section.is_mixed,
                kind=desc.kind,
                name=problem.label,
                problem=problem.problem,
                count=problem.count,
                settings=replace(settings, impl=impl),
                implementation=desc.query("variant"),
                stored=desc.resolved.choice.tuned,
                time_us=time_us,
                floor_us=self.rates(job).floor_microseconds(floor.bytes_moved(problem, desc), desc.query("flops")),
                peer=self.peer_name(contest) if "peer_us" in rival_times else None,
                logged_us=job.logged_us,
                error=error,
                repeatable=checking.same_bits(stream, outputs, again),
                nbytes=desc.query("bytes"),
                scratchpad_bytes=desc.scratchpad_desc.nbytes,
                **rival_times,
            )
            self.report.results.append(result)
            yield result

    def _peer_for(self, job: Job) -> Peer | None:
        return self._peer if self._peer and job.operation.peer and job.operation.peer.can_solve(job.problem) else None

    def _peers_judge(self, contest: Contest, operands: Operands) -> Callable[[Operands], float] | None:
        """Return PyTorch's judge, if it can be one. It works on the device, far faster than the reference."""
        job, peer = contest.job, None if self._by_reference else self._peer_for(contest.job)
        if peer and (job.suits_torch or (contest.f16 and job.settings.weights_tag == "any")):
            with _unless_torch_refuses(job):
                return peer.judge(job, operands)
        return None

    def _record(self, desc: dnn.PrimitiveDesc, sets: list[Operands], contest: Contest) -> tuple[Recording, Operands]:
        """Return our calls, and the arguments of the last as they are out of place."""
        own = [adapted(self._stream, operands, desc) for operands in sets]
        return record(self._stream, desc, [checking.aliased(desc, each, contest.in_place) for each in own]), own[-1]

    def _operands(self, contest: Contest) -> list[Operands]:
        """Return sets of arguments. Where a backward pass reads the forward one, they hold all of that too."""
        operand_sets = rotating_operands(self._stream, next(iter(contest.descs.values())))
        if contest.forward:
            primitive = dnn.Primitive(contest.forward)
            for operands in operand_sets:
                forward = random_operands(self._stream, contest.forward)
                primitive.execute(self._stream, **forward)
                operands.update(forward)
        return operand_sets

    def _rivals(self, contest: Contest, operand_sets: list[Operands]) -> dict[str, Recording]:
        """Return the other contenders, by the field of `Result` that takes their time."""
        if contest.f16:
            return {"peer_us": record(self._stream, contest.f16, rotating_operands(self._stream, contest.f16))}
        if self._peer is None or self.peer_name(contest) is None:
            return {}
        rivals = {}
        with _unless_torch_refuses(contest.job):
            rivals["peer_us"] = self._peer.record_problem(contest.job, operand_sets)
            if self._role == "compiled":
                rivals["compiled_us"] = self._peer.record_problem(contest.job, operand_sets, compiled=True)
        return rivals


@contextlib.contextmanager
def _unless_torch_refuses(job: Job) -> Iterator[None]:
    """Log a RuntimeError, by which PyTorch says that it lacks a type or a shape on this device."""
    try:
        yield
    except RuntimeError as error:
        _log.warning("PyTorch cannot run %s: %s", job.problem.label, str(error).partition("\n")[0])


def _find_peer(stream: dnn.Stream, by_reference: bool) -> Peer | None:
    try:
        from primdesc.bench.peer import Peer

        return Peer(stream)
    except (ImportError, dnn.DeviceError) as error:
        loss = "" if by_reference else ", so results are not checked without --check"
        _log.warning("No peer%s: %s. The peer is PyTorch (pip install torch).", loss, error)
        return None

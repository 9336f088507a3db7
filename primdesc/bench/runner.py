"""Measures problems beside the peer."""

from __future__ import annotations

import contextlib
import logging
from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import TYPE_CHECKING, Literal, TypeAlias

import primdesc as dnn
from primdesc.bench import checking, floor, repeats
from primdesc.bench.layers import Layer
from primdesc.bench.report import Report, Result, tolerance
from primdesc.bench.schedule import Trial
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

    def rates(self, trial: Trial) -> floor.Rates:
        """Those behind the trial's floor, measured when they are first needed."""
        arithmetic, known = floor.arithmetic_of(trial.problem, trial.settings), self.report.rates
        if not any(rates.arithmetic == arithmetic for rates in known):
            copy = known[0].copy_bytes_per_second if known else floor.copy_rate(self._stream)
            known.append(floor.Rates(copy, floor.matmul_rate(self._stream, arithmetic, self._peer), arithmetic))
        return next(rates for rates in known if rates.arithmetic == arithmetic)

    def peer_name(self, trial: Trial) -> str | None:
        """What the trial is timed beside."""
        if trial.f16:
            return "our f16"
        if (
            self._peer is None
            or self._role == "judge"
            or not (trial.suits_torch and self._peer.can_solve(trial.problem))
        ):
            return None
        return "cuDNN" if self._peer.on_gpu and isinstance(trial.problem, Layer) else "PyTorch"

    def run(self, source: str, trial: Trial) -> Iterator[Result]:
        """Time and check each implementation. The first takes turns with the peer, whose time serves for the rest."""
        stream, peer, problem, settings = self._stream, self._peer, trial.problem, trial.settings
        if peer:
            peer.make_room()
        operand_sets = self._operands(trial)
        judge = self._peers_judge(trial, operand_sets[-1])
        rivals, descs = self._rivals(trial, operand_sets), trial.descs
        if settings.tuned:
            rivals["untuned_us"] = self._record(trial, candidates(descs[None])[0], operand_sets)[0]
            descs = {None: dnn.tune(descs[None])}
        rival_times: dict[str, float] = {}
        for impl, desc in descs.items():
            ours, last = self._record(trial, desc, operand_sets)
            outputs = repeats.run_once(stream, desc, last, settings.inplace)
            error = judge(outputs) if judge else None
            if judge is None and (self._by_reference or peer):
                error = checking.error(desc, {**operand_sets[-1], **last}, outputs, tolerance(desc.kind, settings))
            is_steady = repeats.repeats_leave_the_same(desc) and not settings.inplace
            # The timing fills the outputs in `last`.
            again = last if is_steady else repeats.run_once(stream, desc, last, settings.inplace)
            *their_times, time_us = race(stream, [*rivals.values(), ours])
            rival_times.update(zip(rivals, their_times, strict=True))
            rivals = {}
            nbytes = floor.bytes_moved(problem, desc)
            result = Result(
                source=source,
                is_mixed=trial.is_mixed,
                kind=desc.kind,
                name=problem.label,
                problem=problem.problem,
                count=problem.count,
                settings=replace(settings, impl=impl),
                implementation=desc.query("variant"),
                stored=desc.resolved.choice.tuned,
                time_us=time_us,
                floor_us=self.rates(trial).floor_microseconds(nbytes, desc.query("flops")),
                peer=self.peer_name(trial) if "peer_us" in rival_times else None,
                logged_us=trial.logged_us,
                error=error,
                repeatable=repeats.same_bits(stream, outputs, again),
                nbytes=desc.query("bytes"),
                scratchpad_bytes=desc.scratchpad_desc.nbytes,
                **rival_times,
            )
            self.report.results.append(result)
            yield result

    def _peers_judge(self, trial: Trial, operands: Operands) -> Callable[[Operands], float] | None:
        """PyTorch judges on the device, which is far faster than the reference."""
        problem, settings = trial.problem, trial.settings
        if self._by_reference or self._peer is None or not self._peer.can_solve(problem):
            return None
        is_usual = not getattr(problem, "transposed", False) and (trial.f16 is None or settings.weights_tag == "any")
        if is_usual and (trial.suits_torch or trial.f16):
            with _unless_torch_refuses(trial):
                return self._peer.judge(problem, settings, operands)
        return None

    def _record(self, trial: Trial, desc: dnn.PrimitiveDesc, shared: list[Operands]) -> tuple[Recording, Operands]:
        """Our calls, and the arguments of the last as they are out of place."""
        own = [adapted(self._stream, operands, desc) for operands in shared]
        timed = [repeats.in_place(desc, operands) for operands in own] if trial.settings.inplace else own
        return record(self._stream, desc, timed), own[-1]

    def _operands(self, trial: Trial) -> list[Operands]:
        """Sets of arguments. Those of a backward softmax or pooling hold the forward pass, its src included."""
        stream = self._stream
        operand_sets = rotating_operands(stream, next(iter(trial.descs.values())))
        if trial.forward:
            primitive = dnn.Primitive(trial.forward)
            for operands in operand_sets:
                forward = random_operands(stream, trial.forward)
                primitive.execute(stream, **forward)
                operands.update({name: memory for name, memory in forward.items() if name != "scratchpad"})
        return operand_sets

    def _rivals(self, trial: Trial, operand_sets: list[Operands]) -> dict[str, Recording]:
        """The other contenders, by the field of `Result` that takes their time."""
        if trial.f16:
            return {"peer_us": record(self._stream, trial.f16, rotating_operands(self._stream, trial.f16))}
        if self._peer is None or self.peer_name(trial) is None:
            return {}
        arguments = trial.problem, trial.settings, operand_sets
        rivals = {}
        with _unless_torch_refuses(trial):
            rivals["peer_us"] = self._peer.record_problem(*arguments)
            if self._role == "compiled":
                rivals["compiled_us"] = self._peer.record_problem(*arguments, compiled=True)
        return rivals


@contextlib.contextmanager
def _unless_torch_refuses(trial: Trial) -> Iterator[None]:
    """It lacks some types and shapes on some devices, and says so by a RuntimeError."""
    try:
        yield
    except RuntimeError as error:
        _log.warning("PyTorch cannot run %s: %s", trial.problem.label, str(error).partition("\n")[0])


def _find_peer(stream: dnn.Stream, by_reference: bool) -> Peer | None:
    try:
        from primdesc.bench.peer import Peer

        return Peer(stream)
    except (ImportError, dnn.DeviceError) as error:
        loss = "" if by_reference else ", so results are not checked without --check"
        _log.warning("No peer%s: %s. The peer is PyTorch (pip install torch).", loss, error)
        return None

"""Measures layers beside the peer."""

from __future__ import annotations

import logging
from typing import TYPE_CHECKING

import primdesc as dnn
from primdesc.bench.convolution import Settings, describe
from primdesc.bench.floor import measure_rates
from primdesc.bench.layers import Layer
from primdesc.bench.report import Report, Result
from primdesc.bench.timing import race, record, rotating_operands, timing_stream

if TYPE_CHECKING:
    from primdesc.bench.peer import Peer

_log = logging.getLogger(__name__)


class Runner:
    """One run: an engine, its peer and its rates. `report` gathers the results."""

    def __init__(self, engine: dnn.Engine, settings: Settings, with_peer: bool = True) -> None:
        self._stream = timing_stream(engine)
        self._settings = settings
        self._peer = _find_peer(self._stream) if with_peer else None
        self._rates = measure_rates(self._stream, settings.dtype, self._peer)
        self.report = Report(
            system={**engine.info, "primdesc": dnn.__version__, **(self._peer.versions if self._peer else {})},
            peer=self._peer.name if self._peer else None,
            rates=[self._rates],
            results=[],
        )

    def run(self, layer: Layer) -> Result:
        """Time the layer, check its result against the peer's, and add both to the report."""
        self._release_memory()
        stream, peer = self._stream, self._peer
        desc = describe(stream.engine, layer, self._settings)
        operand_sets = rotating_operands(stream, desc)
        ours = record(stream, desc, operand_sets)
        peer_us = error = None
        if peer is None:
            (time_us,) = race(stream, [ours])
        else:
            calls = [peer.convolution(layer, operands) for operands in operand_sets]
            peer_us, time_us = race(stream, [peer.record(calls), ours])
            error = peer.error(operand_sets[-1]["dst"], calls[-1])  # as the timed replays left it
        result = Result(
            name=layer.label,
            problem=layer.problem,
            count=layer.count,
            settings=self._settings,
            implementation=desc.query("variant"),
            time_us=time_us,
            floor_us=self._rates.floor_microseconds(desc),
            peer_us=peer_us,
            error=error,
        )
        self.report.results.append(result)
        return result

    def _release_memory(self) -> None:
        """Empty both libraries' pools: cuDNN's tuning passes over algorithms whose workspace it cannot get."""
        if self._peer and self._peer.on_gpu:
            import cupy

            cupy.get_default_memory_pool().free_all_blocks()
            self._peer.release_memory()


def _find_peer(stream: dnn.Stream) -> Peer | None:
    try:
        from primdesc.bench.peer import Peer

        return Peer(stream)
    except (ImportError, dnn.DeviceError) as error:
        _log.warning("No peer, so results are not checked: %s. The peer is PyTorch (pip install torch).", error)
        return None

"""Running the plans of one trial against the CPU engine."""

from collections.abc import Callable, Iterator, Sequence

import primdesc as dnn
from primdesc.verify.arena import Arena
from primdesc.verify.comparison import Reference
from primdesc.verify.trial import Trial


def faults(engine: Callable[[], dnn.Engine], trial: Trial, variants: Sequence[str]) -> Iterator[str | None]:
    """For each of these variants in turn, what it got wrong, or None."""
    plans = {desc.query("variant"): desc for desc in trial.desc(engine()).alternatives()}
    on_cpu = trial.desc(dnn.Engine("cpu"))
    arena = Arena(trial, on_cpu)
    reference = Reference(arena, on_cpu)
    for variant in variants:
        image, kept_to_scratchpad = arena.run(plans[variant])
        yield reference.fault_in(image) if kept_to_scratchpad else "it wrote past the end of its scratchpad"

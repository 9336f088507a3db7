"""The clock of the benchmark, for scripts. It is the one that tuning uses, so it lives in `primdesc.timing`."""

from primdesc.timing import (
    Recording,
    compiling,
    fill_graph,
    microseconds,
    race,
    record,
    rotating_operands,
    time_descriptor,
    timing_stream,
)

__all__ = [
    "Recording",
    "compiling",
    "fill_graph",
    "microseconds",
    "race",
    "record",
    "rotating_operands",
    "time_descriptor",
    "timing_stream",
]

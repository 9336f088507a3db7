"""Cutting a failing trial down, by trying simpler values in its JSON."""

import time
from collections.abc import Callable, Iterator
from typing import Any

import primdesc as dnn
from primdesc.verify.trial import Trial


def shrink(trial: Trial, fault: str, fault_of: Callable[[Trial], str | None], seconds: float) -> tuple[Trial, str]:
    """The simplest trial found in that time for which `fault_of` still finds a fault, and that fault."""
    deadline, tried = time.monotonic() + seconds, {trial.line}
    while True:
        for fields in _simpler(trial.model_dump(exclude_defaults=True)):
            if time.monotonic() >= deadline:
                return trial, fault
            try:
                candidate = Trial.model_validate(fields)
                found = None if candidate.line in tried else fault_of(candidate)
                tried.add(candidate.line)
            except (dnn.InvalidArgumentError, dnn.UnimplementedError):
                continue
            if found:
                trial, fault = candidate, found
                break
        else:
            return trial, fault


def _simpler(value: Any) -> Iterator[Any]:
    """Values with one part left out or one number lowered. Sizes come first in a trial, and they compile nothing."""
    if isinstance(value, dict):
        for key, part in value.items():
            yield {other: kept for other, kept in value.items() if other != key}
            yield from ({**value, key: simpler} for simpler in _simpler(part))
    elif isinstance(value, list | tuple):
        for index, part in enumerate(value):
            yield [*value[:index], *value[index + 1 :]]
            yield from ([*value[:index], simpler, *value[index + 1 :]] for simpler in _simpler(part))
    elif type(value) is int and value > 0:
        lower = (0, 1, value // 2, (value - 1) // 8 * 8, value - 1)  # fast kernels like multiples of 8
        yield from (number for number in dict.fromkeys(lower) if number < value)

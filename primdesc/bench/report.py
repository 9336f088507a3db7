"""Results, and the JSON file that holds them."""

from __future__ import annotations

from collections.abc import Sequence
from pathlib import Path
from typing import Literal

import pydantic

from primdesc.bench.convolution import Settings
from primdesc.bench.floor import Rates
from primdesc.errors import InvalidArgumentError, check

# Several roundings of the largest output, and room for the peer's Winograd and FFT algorithms.
TOLERANCES = {"f16": 1e-2, "bf16": 4e-2, "f32": 1e-3, "f64": 1e-9}


class Result(pydantic.BaseModel, frozen=True, ser_json_inf_nan="strings"):
    """One layer, measured. The peer's fields are None in a run without one."""

    name: str
    problem: str
    count: pydantic.PositiveInt
    settings: Settings
    implementation: str
    time_us: pydantic.PositiveFloat
    floor_us: pydantic.PositiveFloat
    peer_us: pydantic.PositiveFloat | None = None
    error: float | None = None

    @pydantic.field_validator("settings")
    @classmethod
    def _has_a_tolerance(cls, settings: Settings) -> Settings:
        check(settings.dtype in TOLERANCES, f"dtype is {settings.dtype!r}; expected one of {', '.join(TOLERANCES)}")
        return settings

    @property
    def speedup(self) -> float | None:
        """The peer's time over ours."""
        return None if self.peer_us is None else self.peer_us / self.time_us

    @property
    def is_wrong(self) -> bool:
        """Whether the result differs from the peer's by more than rounding explains. NaN does."""
        return self.error is not None and not self.error <= TOLERANCES[self.settings.dtype]


class Report(pydantic.BaseModel, ser_json_inf_nan="strings"):
    """The results of one run, or of several on the same card and versions."""

    format: Literal[1] = 1
    system: dict[str, str]  # the device's "name", and versions
    peer: str | None
    rates: list[Rates]  # one for each run
    results: list[Result]

    @classmethod
    def load(cls, path: Path) -> Report:
        """Read what `save` wrote."""
        try:
            return cls.model_validate_json(path.read_bytes())
        except OSError as error:
            raise InvalidArgumentError(f"{path}: {error.strerror}") from None
        except pydantic.ValidationError as error:
            first = error.errors()[0]
            cause = " ".join([*map(str, first["loc"]), first["msg"].lower()])
            raise InvalidArgumentError(f"{path}: not a report of primdesc bench ({cause})") from None

    def save(self, path: Path) -> None:
        """Write the report as JSON."""
        try:
            path.write_text(self.model_dump_json(indent=2) + "\n", encoding="utf-8")
        except OSError as error:
            raise InvalidArgumentError(f"{path}: {error.strerror}") from None


def merge(paths: Sequence[Path]) -> Report:
    """The reports as one. Where a layer was run twice with the same settings, the later file's result stands."""
    reports = [Report.load(path) for path in paths]
    system: dict[str, str] = {}
    for path, report in zip(paths, reports, strict=True):
        for key, value in report.system.items():
            earlier = system.setdefault(key, value)
            check(value == earlier, f"{path}: {key} is {value!r}; expected {earlier!r}, as in the earlier reports")
    results = {(result.settings, result.name, result.problem): result for r in reports for result in r.results}
    return Report(
        system=system,
        peer=next((report.peer for report in reports if report.peer), None),
        rates=[rates for report in reports for rates in report.rates],
        results=list(results.values()),
    )

"""Results, and the JSON file that holds them."""

import collections
import contextlib
import os
from collections.abc import Hashable, Sequence
from pathlib import Path
from typing import Annotated, Literal, Self

import pydantic

from primdesc.base import disk
from primdesc.base.disk import replacing, writing_errors
from primdesc.base.errors import InvalidArgumentError, UnimplementedError, check
from primdesc.base.values import MAX_INT
from primdesc.bench.checking import tolerance_of
from primdesc.bench.floor import Rates
from primdesc.bench.jobs import Count, Skip, Text
from primdesc.bench.networks.result import NetworkResult
from primdesc.cases.operation import Operation
from primdesc.cases.settings import Settings
from primdesc.ops.registry import operations

FORMAT = 2

_Time = Annotated[float, pydantic.Field(ge=1e-12, le=1e18)]  # so that ratios of them are finite and not 0
_Bytes = Annotated[int, pydantic.Field(ge=0, le=MAX_INT)]


class Result(pydantic.BaseModel, frozen=True, ser_json_inf_nan="strings"):
    """One problem, measured. What was not measured is None."""

    source: Text = ""  # its list
    is_mixed: bool = False  # whether that gives settings of its own
    kind: str = ""
    name: Text
    problem: str
    count: Count
    settings: Settings
    implementation: str
    stored: bool = False  # whether the tuning file chose it
    time_us: _Time
    floor_us: _Time
    peer: str | None = None
    peer_us: _Time | None = None
    compiled_us: _Time | None = None  # of `torch.compile`
    untuned_us: _Time | None = None  # of the default choice, where this result is a tuned one
    logged_us: _Time | None = None  # in the verbose log that it came from
    error: float | None = None
    repeatable: bool  # whether two runs were equal bit for bit
    nbytes: _Bytes  # of the arguments
    scratchpad_bytes: _Bytes

    @property
    def speedup(self) -> float | None:
        """The peer's time over ours."""
        return None if self.peer_us is None else self.peer_us / self.time_us

    @property
    def operation(self) -> Operation:
        """The operation of its kind, or the defaults for a kind that only a later release has."""
        return operations().get(self.kind) or Operation()

    @property
    def tolerance(self) -> float:
        return tolerance_of(self.operation, self.settings)

    @property
    def is_wrong(self) -> bool:
        """Whether the result is further from the exact one than rounding explains. NaN is."""
        return self.error is not None and not self.error <= self.tolerance


def title(source: str, settings: Settings, is_mixed: bool) -> str:
    return source + f" on {settings.impl}" * bool(settings.impl) if is_mixed else f"{source}: {settings}"


class Report(pydantic.BaseModel, ser_json_inf_nan="strings"):
    """The results of one run, or of several on the same card and versions."""

    format: Literal[2] = 2
    system: dict[str, str]  # the device's "name", and versions
    rates: list[Rates]  # one for each run and arithmetic
    results: list[Result]
    failures: list[Text] = []  # the problems that gave no result, each with its error
    skipped: list[Skip] = []
    networks: list[NetworkResult] = []

    def groups(self) -> dict[str, list[Result]]:
        """Return the results that belong in one table, by its title."""
        groups: dict[str, list[Result]] = {}
        for result in self.results:
            groups.setdefault(title(result.source, result.settings, result.is_mixed), []).append(result)
        return groups

    @classmethod
    def load(cls, path: Path) -> Self:
        content = disk.decoded(disk.read_bytes(path), path)
        _check_not_later(content, path)
        try:
            return cls.model_validate_json(content)
        except UnimplementedError as error:
            raise InvalidArgumentError(f"{path}: {error}") from None
        except pydantic.ValidationError as error:
            first = error.errors()[0]
            cause = " ".join([*map(str, first["loc"]), first["msg"].lower()])
            raise InvalidArgumentError(f"{path}: not a report of primdesc bench ({cause})") from None

    def save(self, path: Path) -> None:
        """Write the report as JSON. An earlier file is replaced whole or not at all, where its folder allows."""
        real = Path(os.path.realpath(path))
        can_replace = os.path.isfile(real) and os.access(real, os.W_OK) and os.access(real.parent, os.W_OK)
        with writing_errors(path), replacing(real) if can_replace else path.open("wb") as file:
            file.write(self.model_dump_json(indent=2).encode() + b"\n")


class _Versioned(pydantic.BaseModel):
    format: pydantic.StrictInt


def _check_not_later(content: str, path: Path) -> None:
    with contextlib.suppress(pydantic.ValidationError):
        found = _Versioned.model_validate_json(content).format
        check(found <= FORMAT, f"{path}: the report has format {found}, and this release has only format {FORMAT}")


def check_replaceable(path: Path) -> None:
    """Refuse to write over the report of a later release."""
    if os.path.isfile(path) and os.access(path, os.R_OK):
        _check_not_later(disk.decoded(disk.read_bytes(path), path, "replace"), path)


def failure_of(source: str, settings: Settings, name: str, error: object = "") -> str:
    """Return an entry of `Report.failures`."""
    return f"{source}: {settings}: {name}: {error}"


def merge(paths: Sequence[Path]) -> Report:
    """Return the reports as one. Where a problem was run twice with the same settings, the later result stands."""
    reports = [Report.load(path) for path in paths]
    system: dict[str, str] = {}
    for path, report in zip(paths, reports, strict=True):
        for key, value in report.system.items():
            earlier = system.setdefault(key, value)
            check(value == earlier, f"{path}: {key} is {value!r}; expected {earlier!r}, as in the earlier reports")
    results: dict[Hashable, Result] = {}
    failures: list[str] = []
    for report in reports:
        seen: collections.Counter[Hashable] = collections.Counter()  # a problem that a list repeats counts each time
        for result in report.results:
            identity = result.source, result.settings, result.name, result.problem
            seen[identity] += 1
            results[identity, seen[identity]] = result
        made_good = tuple(failure_of(result.source, result.settings, result.name) for result in report.results)
        failures = [failure for failure in failures if not failure.startswith(made_good)] + report.failures
    return Report(
        system=system,
        rates=[rates for report in reports for rates in report.rates],
        results=list(results.values()),
        failures=failures,
        skipped=list(dict.fromkeys(skip for report in reports for skip in report.skipped)),
        networks=list({each.name: each for report in reports for each in report.networks}.values()),
    )

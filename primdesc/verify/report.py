"""What a run executed and what it found, as a table and as JSON."""

import collections
import shlex
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from primdesc.base.tables import table
from primdesc.cases.draw import Recipe
from primdesc.verify.survey import Execution

_HEADINGS = "operation", "implementation", "tilings", "executions", "fallbacks", "failed", "not run"


class Failure(NamedTuple):
    """A plan that got a recipe wrong. An error in planning has no variant."""

    recipe: Recipe
    variant: str | None
    fault: str

    @property
    def command(self) -> str:
        """The line that replays it."""
        impl = ["--impl", self.variant] if self.variant else []
        return shlex.join(["primdesc", "verify", *impl, "--replay", self.recipe.line])

    def __str__(self) -> str:
        return f"FAILED {self.recipe.primitive} {self.variant or 'dispatch'}: {self.fault}\n{self.command}"


@dataclass
class Row:
    """The counts of one implementation of one operation."""

    executions: int = 0  # of its own kernels
    fallbacks: int = 0  # executions that an odd pointer sent to the plan's fallback
    failed: int = 0
    not_run: int = 0  # after a crash of this implementation in the same series
    variants: collections.Counter[str] = field(default_factory=collections.Counter)


@dataclass
class Report:
    """Counts by (operation, implementation). A problem counts for the operation whose kernels it runs."""

    device: str
    seed: int | None
    problems: int = 0
    is_complete: bool = False
    kernels: int = 0
    seconds: float = 0.0
    rows: dict[tuple[str, str], Row] = field(default_factory=lambda: collections.defaultdict(Row))
    failures: list[Failure] = field(default_factory=list)
    _awaited: set[tuple[str, str]] = field(default_factory=set, init=False)

    @property
    def left_out(self) -> list[str]:
        """The awaited implementations that a complete run did not test."""
        return [" ".join(names) for names in sorted(self._awaited)] if self.is_complete else []

    def expect(self, implementations: Iterable[tuple[str, str]]) -> None:
        """Give each (operation, implementation) a row, and make it a failure that its kernels never run."""
        self._awaited = set(implementations)
        self.rows.update({names: Row() for names in self._awaited})

    def count(self, execution: Execution, fault: str | None) -> None:
        row = self.rows[execution.key]
        row.fallbacks += execution.falls_back
        row.executions += not execution.falls_back
        row.variants[execution.variant] += 1
        row.failed += fault is not None
        if execution.runs_own_kernels:
            self._awaited.discard(execution.key)

    @property
    def executions(self) -> int:
        """The number of executions, those on fallbacks too."""
        return sum(row.executions + row.fallbacks for row in self.rows.values())

    def table(self) -> str:
        """Return a line for each implementation, and the totals."""
        rows: list[tuple[object, ...]] = [_HEADINGS]
        for names, row in sorted(self.rows.items()):
            rows.append((*names, len(row.variants), row.executions, row.fallbacks, row.failed, row.not_run))
        lines = [table(rows, "<<>>>>>")]
        lines += [f"FAILED {names}: its kernels never ran, so they are not checked" for names in self.left_out]
        failed = len(self.failures) + len(self.left_out)
        verdict = f"{failed} FAILED" if failed else "no mismatch"
        totals = f"{self.executions} executions of {self.kernels} kernels on {self.problems} problems"
        if not self.is_complete:
            totals = f"Stopped early, after {self.executions} executions"
        return "\n".join([*lines, f"{totals} in {self.seconds:.0f} s: {verdict}"])

    def as_json(self) -> dict[str, Any]:
        """Return the whole report, with the executions of each tiling."""
        totals = {name: getattr(self, name) for name in ("device", "seed", "problems", "kernels", "executions")}
        rows = sorted(self.rows.items())
        return {
            "version": 1,
            "complete": self.is_complete,
            **totals,
            "seconds": round(self.seconds, 1),
            "implementations": [{"operation": family, "name": name, **vars(row)} for (family, name), row in rows],
            "left_out": self.left_out,
            "failures": [{"variant": f.variant, "fault": f.fault, "replay": f.command} for f in self.failures],
        }

"""Results as text, a line at a time, so that a long run shows its progress."""

import statistics
from collections.abc import Iterable, Sequence

from primdesc.bench.report import Report, Result


class Table:
    """Columns wide enough for the given layer names."""

    def __init__(self, names: Iterable[str], peer: str | None) -> None:
        self._width = max(map(len, ["layer", *names]))
        self._peer = peer or "peer"

    def heading(self) -> str:
        """The names of the columns."""
        return self._line("layer", "ours us", f"{self._peer} us", "speed-up", "floor us", "error", "implementation")

    def row(self, result: Result) -> str:
        """One layer."""
        return self._line(
            result.name,
            f"{result.time_us:.1f}",
            "-" if result.peer_us is None else f"{result.peer_us:.1f}",
            "-" if result.speedup is None else f"{result.speedup:.2f}x",
            f"{result.floor_us:.1f}",
            "-" if result.error is None else f"{result.error:.0e}",
            result.implementation + ("  WRONG" if result.is_wrong else ""),
        )

    def summary(self, results: Sequence[Result]) -> str:
        """Geometric means, the worst layer, and the time of the whole network."""
        over_floor = statistics.geometric_mean(result.time_us / result.floor_us for result in results)
        total = sum(result.time_us * result.count for result in results)
        lines = [f"Geometric mean of our time over the floor: {over_floor:.2f}"]
        peer_total = ""
        speedups = [(result.speedup, result.name) for result in results if result.speedup is not None]
        if speedups:
            mean = statistics.geometric_mean(speedup for speedup, _ in speedups)
            worst, name = min(speedups)
            lines.append(
                f"Geometric mean of the speed-up over {self._peer}: {mean:.3f}x "
                f"({len(speedups)} of {len(results)} layers); worst {worst:.2f}x, {name}"
            )
        if len(speedups) == len(results):
            peer_total = f", {self._peer} {sum((result.peer_us or 0) * result.count for result in results):,.0f} us"
        lines.append(f"All layers, each as often as its network runs it: ours {total:,.0f} us{peer_total}")
        if wrong := [result.name for result in results if result.is_wrong]:
            lines.append(f"WRONG results: {', '.join(wrong)}")
        return "\n".join(lines)

    def _line(self, name: str, *cells: str) -> str:
        *numbers, last = cells
        return f"{name:<{self._width}}" + "".join(f" {number:>10}" for number in numbers) + f"  {last}"


def preamble(report: Report) -> str:
    """The device, the versions, and the rates behind the floor."""
    versions = ", ".join(f"{key} {value}" for key, value in report.system.items() if key != "name")
    return "\n".join([f"{report.system.get('name', 'Unknown device')}: {versions}", *map(str, report.rates)])

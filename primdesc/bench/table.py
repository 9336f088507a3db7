"""Results as text, a line at a time, so that a long run shows its progress."""

import collections
import statistics
from collections.abc import Iterable, Sequence

from primdesc.bench.jobs import Skip
from primdesc.bench.report import Report, Result

_REASONS_SHOWN = 25


class Table:
    """Columns wide enough for the given names."""

    def __init__(self, names: Iterable[str], peer: str | None, compiled: bool = False, logged: bool = False) -> None:
        self._width = max(map(len, ["problem", *names]))
        self._peer, self._compiled, self._logged = peer or "peer", compiled, logged

    def heading(self) -> str:
        """The names of the columns."""
        times = "ours us", f"{self._peer} us", *["compiled us"] * self._compiled, *["logged us"] * self._logged
        return self._line("problem", *times, "speed-up", "floor us", "share", "scratch MB", "error", "implementation")

    def row(self, result: Result) -> str:
        """One problem."""
        times = (
            result.time_us,
            result.peer_us,
            *[result.compiled_us] * self._compiled,
            *[result.logged_us] * self._logged,
        )
        faults = "  WRONG" * result.is_wrong + "  VARIES" * (not result.repeatable)
        return self._line(
            result.name,
            *("-" if time is None else f"{time:.1f}" for time in times),
            "-" if result.speedup is None else f"{result.speedup:.2f}x",
            f"{result.floor_us:.1f}",
            f"{result.share:.2f}",
            f"{result.scratchpad_bytes / 1e6:.1f}",
            "-" if result.error is None else f"{result.error:.0e}",
            result.implementation + " (tuned)" * result.stored + faults + f"  [{result.settings}]" * result.is_mixed,
        )

    def _line(self, name: str, *cells: str) -> str:
        *numbers, last = cells
        return f"{name:<{self._width}}" + "".join(f" {number:>11}" for number in numbers) + f"  {last}"


def summary(results: Sequence[Result]) -> str:
    """Geometric means with the worst problem of each, the time of the whole network, and what was checked."""
    peer = next((result.peer for result in results if result.peer), None)
    has_layers = any(result.kind.endswith("convolution") for result in results)
    bound = "floor's speed" if has_layers else "copy bandwidth"
    lines = [
        _mean(f"Share of the {bound}", [(result.share, result) for result in results], ""),
        _mean(f"Speed-up over {peer}", [(r.peer_us / r.time_us, r) for r in results if r.peer_us], "x"),
        _mean("Speed-up over torch.compile", [(r.compiled_us / r.time_us, r) for r in results if r.compiled_us], "x"),
        _untuned([(result.untuned_us / result.time_us, result) for result in results if result.untuned_us]),
        _totals(results, peer) if has_layers and not results[0].is_mixed else "",
        _logged([result for result in results if result.logged_us]),
        f"Chosen by the tuning file: {stored}" if (stored := sum(result.stored for result in results)) else "",
        _checks(results),
        _named("WRONG results", [result for result in results if result.is_wrong]),
        _named("Results that VARY between runs", [result for result in results if not result.repeatable]),
    ]
    return "\n".join(filter(None, lines))


def skips(skipped: Sequence[Skip]) -> str:
    """How many problems or lines were not run, for each reason, with the first of each."""
    counts: collections.Counter[str] = collections.Counter()
    firsts: dict[str, Skip] = {}
    for skip in skipped:
        counts[skip.reason] += skip.count
        firsts.setdefault(skip.reason, skip)
    lines = [
        f"{count:>7}  {reason} (first: {firsts[reason].where or firsts[reason].problem})"
        for reason, count in counts.most_common(_REASONS_SHOWN)
    ]
    if rest := counts.most_common()[_REASONS_SHOWN:]:
        lines.append(f"{sum(count for _, count in rest):>7}  for {len(rest)} other reasons, which --json lists")
    return "\n".join([f"Skipped {counts.total()}:", *lines])


def preamble(report: Report) -> str:
    """The device and the versions."""
    versions = ", ".join(f"{key} {value}" for key, value in report.system.items() if key != "name")
    return f"{report.system.get('name', 'Unknown device')}: {versions}"


def _mean(title: str, ratios: Sequence[tuple[float, Result]], unit: str) -> str:
    if not ratios:
        return ""
    mean = statistics.geometric_mean(ratio for ratio, _ in ratios)
    worst, result = min(ratios, key=lambda pair: pair[0])
    return f"{title}: geometric mean {mean:.3f}{unit} of {len(ratios)}; worst {worst:.2f}{unit}, {result.name}"


def _untuned(ratios: Sequence[tuple[float, Result]]) -> str:
    if not ratios:
        return ""
    worst, result = max(ratios, key=lambda pair: pair[0])
    mean = statistics.fmean(ratio for ratio, _ in ratios)
    return f"The default choice's time over the tuned one's: mean {mean:.3f}; worst {worst:.2f}, {result.name}"


def _totals(results: Sequence[Result], peer: str | None) -> str:
    ours = f"ours {sum(result.time_us * result.count for result in results):,.0f} us"
    theirs = [result.peer_us * result.count for result in results if result.peer_us]
    both = f"{ours}, {peer} {sum(theirs):,.0f} us" if len(theirs) == len(results) else ours
    return f"All layers, each as often as its network runs it: {both}"


def _logged(results: Sequence[Result]) -> str:
    ours = sum(result.time_us * result.count for result in results)
    theirs = sum((result.logged_us or 0) * result.count for result in results)
    calls = sum(result.count for result in results)
    return f"The log's {calls} calls: ours {ours:,.0f} us, and {theirs:,.0f} us in the log" if results else ""


def _checks(results: Sequence[Result]) -> str:
    right = sum(result.error is not None and not result.is_wrong for result in results)
    repeatable = sum(result.repeatable for result in results)
    scratchpad = f"largest scratchpad {max(result.scratchpad_bytes for result in results) / 1e6:.1f} MB"
    if large := [result for result in results if result.scratchpad_bytes > max(64 << 20, result.nbytes)]:
        scratchpad += _named("; above both 64 MiB and the problem's own bytes", large)
    return f"Of {len(results)}: {right} checked and right, {repeatable} equal bit for bit in two runs; {scratchpad}"


def _named(title: str, results: Sequence[Result]) -> str:
    return f"{title}: {', '.join(result.name for result in results)}" if results else ""

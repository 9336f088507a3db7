"""Results as text, a line at a time, so that a long run shows its progress."""

import collections
import statistics
from collections.abc import Callable, Iterable, Iterator, Sequence

from primdesc.base.tables import table_line
from primdesc.bench.jobs import Skip
from primdesc.bench.report import Report, Result

_REASONS_SHOWN = 25
_NUMBER_WIDTH = 10


class Table:
    """Columns that are wide enough for the given names."""

    def __init__(self, names: Iterable[str], peer: str | None, compiled: bool = False, logged: bool = False) -> None:
        # By heading, each column of numbers: how to get it from a result, and its format.
        self._columns: dict[str, tuple[Callable[[Result], float | None], str]] = {
            "ours us": (lambda result: result.time_us, "{:.1f}"),
            f"{peer or 'peer'} us": (lambda result: result.peer_us, "{:.1f}"),
            **({"compiled us": (lambda result: result.compiled_us, "{:.1f}")} if compiled else {}),
            **({"logged us": (lambda result: result.logged_us, "{:.1f}")} if logged else {}),
            "speed-up": (lambda result: result.speedup, "{:.2f}x"),
            "floor us": (lambda result: result.floor_us, "{:.1f}"),
            "share": (lambda result: result.floor_us / result.time_us, "{:.2f}"),
            "scratch MB": (lambda result: result.scratchpad_bytes / 1e6, "{:.1f}"),
            "error": (lambda result: result.error, "{:.0e}"),
        }
        numbers = [f">{max(len(heading), _NUMBER_WIDTH)}" for heading in self._columns]
        self._formats = [f"<{max(map(len, ['problem', *names]))}", *numbers, ""]

    def heading(self) -> str:
        return table_line(["problem", *self._columns, "implementation"], self._formats)

    def row(self, result: Result) -> str:
        numbers = [(number_of(result), form) for number_of, form in self._columns.values()]
        notes = " (tuned)" * result.stored + "  WRONG" * result.is_wrong + "  VARIES" * (not result.repeatable)
        notes += f"  [{result.settings}]" * result.is_mixed
        cells = ["-" if number is None else form.format(number) for number, form in numbers]
        return table_line([result.name, *cells, result.implementation + notes], self._formats)


def summary(results: Sequence[Result]) -> Iterator[str]:
    """Yield geometric means with the worst problem of each, the whole network's time, and what was checked."""
    peer = next((result.peer for result in results if result.peer), None)
    has_layers = any(result.operation.is_gemm for result in results)
    for title, field, unit in [
        ("Share of the floor's speed" if has_layers else "Share of the copy bandwidth", "floor_us", ""),
        (f"Speed-up over {peer}", "peer_us", "x"),
        ("Speed-up over torch.compile", "compiled_us", "x"),
    ]:
        if ratios := _ratios(results, field):
            mean, (worst, name) = statistics.geometric_mean(ratio for ratio, _ in ratios), min(ratios)
            yield f"{title}: geometric mean {mean:.3f}{unit} of {len(ratios)}; worst {worst:.2f}{unit}, {name}"
    if ratios := _ratios(results, "untuned_us"):
        mean, (worst, name) = statistics.fmean(ratio for ratio, _ in ratios), max(ratios)
        yield f"The default choice's time over the tuned one's: mean {mean:.3f}; worst {worst:.2f}, {name}"
    if has_layers and not results[0].is_mixed:
        theirs = f", {peer} {_total(results, 'peer_us')}" if all(result.peer_us for result in results) else ""
        yield f"All layers, each as often as its network runs it: ours {_total(results, 'time_us')}{theirs}"
    if logged := [result for result in results if result.logged_us]:
        calls = sum(result.count for result in logged)
        yield f"The log's {calls} calls: ours {_total(logged, 'time_us')}, and {_total(logged, 'logged_us')} in the log"
    if stored := sum(result.stored for result in results):
        yield f"Chosen by the tuning file: {stored}"

    right = sum(result.error is not None and not result.is_wrong for result in results)
    repeatable = sum(result.repeatable for result in results)
    scratchpad = f"largest scratchpad {max(result.scratchpad_bytes for result in results) / 1e6:.1f} MB"
    if large := [result.name for result in results if result.scratchpad_bytes > max(64 << 20, result.nbytes)]:
        scratchpad += f"; above both 64 MiB and the problem's own bytes: {', '.join(large)}"
    yield f"Of {len(results)}: {right} checked and right, {repeatable} equal bit for bit in two runs; {scratchpad}"
    if wrong := [result.name for result in results if result.is_wrong]:
        yield f"WRONG results: {', '.join(wrong)}"
    if varying := [result.name for result in results if not result.repeatable]:
        yield f"Results that VARY between runs: {', '.join(varying)}"


def _ratios(results: Sequence[Result], field: str) -> list[tuple[float, str]]:
    """Return another contender's time over ours, with the problem's name, for each result that has both."""
    return [(time / result.time_us, result.name) for result in results if (time := getattr(result, field))]


def _total(results: Sequence[Result], field: str) -> str:
    return f"{sum(getattr(result, field) * result.count for result in results):,.0f} us"


def skips(skipped: Sequence[Skip]) -> str:
    """Return how many problems or lines were not run, for each reason, with the first of each."""
    counts: collections.Counter[str] = collections.Counter()
    firsts: dict[str, Skip] = {}
    for skip in skipped:
        counts[skip.reason] += skip.count
        firsts.setdefault(skip.reason, skip)
    ranked = counts.most_common()
    rows = [(n, f"{why} (first: {firsts[why].where or firsts[why].problem})") for why, n in ranked[:_REASONS_SHOWN]]
    if rest := ranked[_REASONS_SHOWN:]:
        rows.append((sum(count for _, count in rest), f"for {len(rest)} other reasons, which --json lists"))
    return "\n".join([f"Skipped {counts.total()}:", *(table_line(row, (">7", "")) for row in rows)])


def preamble(report: Report) -> str:
    """Return the device and the versions."""
    versions = ", ".join(f"{key} {value}" for key, value in report.system.items() if key != "name")
    return f"{report.system.get('name', 'Unknown device')}: {versions}"

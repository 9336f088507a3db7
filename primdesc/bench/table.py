"""Results as text, a line at a time, so that a long run shows its progress."""

import collections
import statistics
from collections.abc import Iterable, Sequence

from primdesc.base.tables import table_line
from primdesc.bench.jobs import Skip
from primdesc.bench.report import Report, Result

_REASONS_SHOWN = 25
_NUMBER_WIDTH = 10


class Table:
    """Columns that are wide enough for the given names."""

    def __init__(self, names: Iterable[str], peer: str | None, compiled: bool = False, logged: bool = False) -> None:
        # By heading, each column of numbers: the attribute of `Result` that it shows, and its format.
        self._columns = {
            "ours us": ("time_us", "{:.1f}"),
            f"{peer or 'peer'} us": ("peer_us", "{:.1f}"),
            **({"compiled us": ("compiled_us", "{:.1f}")} if compiled else {}),
            **({"logged us": ("logged_us", "{:.1f}")} if logged else {}),
            "speed-up": ("speedup", "{:.2f}x"),
            "floor us": ("floor_us", "{:.1f}"),
            "share": ("share", "{:.2f}"),
            "scratch MB": ("scratchpad_megabytes", "{:.1f}"),
            "error": ("error", "{:.0e}"),
        }
        numbers = [f">{max(len(heading), _NUMBER_WIDTH)}" for heading in self._columns]
        self._formats = [f"<{max(map(len, ['problem', *names]))}", *numbers, ""]

    def heading(self) -> str:
        """Return the line that names the columns."""
        return table_line(["problem", *self._columns, "implementation"], self._formats)

    def row(self, result: Result) -> str:
        """Return the line of one problem."""
        numbers = [(getattr(result, name), form) for name, form in self._columns.values()]
        notes = " (tuned)" * result.stored + "  WRONG" * result.is_wrong + "  VARIES" * (not result.repeatable)
        notes += f"  [{result.settings}]" * result.is_mixed
        cells = ["-" if number is None else form.format(number) for number, form in numbers]
        return table_line([result.name, *cells, result.implementation + notes], self._formats)


def summary(results: Sequence[Result]) -> str:
    """Return geometric means with the worst problem of each, the whole network's time, and what was checked."""
    peer = next((result.peer for result in results if result.peer), None)
    has_layers = any(result.operation.is_gemm for result in results)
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
    scratchpad = f"largest scratchpad {max(result.scratchpad_megabytes for result in results):.1f} MB"
    if large := [result for result in results if result.scratchpad_bytes > max(64 << 20, result.nbytes)]:
        scratchpad += _named("; above both 64 MiB and the problem's own bytes", large)
    return f"Of {len(results)}: {right} checked and right, {repeatable} equal bit for bit in two runs; {scratchpad}"


def _named(title: str, results: Sequence[Result]) -> str:
    return f"{title}: {', '.join(result.name for result in results)}" if results else ""

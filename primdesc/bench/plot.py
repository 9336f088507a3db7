"""A picture of a report: each problem's time beside its peer's and its floor, on a logarithmic axis."""

import statistics
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from primdesc.base.disk import writing_errors
from primdesc.base.errors import InvalidArgumentError, check
from primdesc.bench.networks import picture
from primdesc.bench.report import Report, Result
from primdesc.network.explain import total

FORMATS = (".png", ".svg", ".pdf")

_ROW_INCHES, _FRAME_INCHES, _WIDTH_INCHES = 0.19, 1.1, 7.5
_LETTER_INCHES = 0.07
_MOST_LABELLED_ROWS = 400  # beyond them the rows close up, and lose their names
_OURS, _PEER, _FLOOR = "#0072b2", "#d55e00", "#555555"


def check_can_draw(path: Path) -> None:
    """Fail before a run, and not after it."""
    check(path.suffix.lower() in FORMATS, f"--plot is {str(path)!r}; expected a name that ends in {', '.join(FORMATS)}")
    check(path.parent.is_dir(), f"--plot is {str(path)!r}; expected a file in a folder that exists")
    try:
        import matplotlib  # noqa: F401
    except ImportError:
        raise InvalidArgumentError(
            "--plot needs Matplotlib: install primdesc's extra `plot`, or keep the run with --json and draw it "
            "elsewhere with --merge"
        ) from None


def save(report: Report, path: Path) -> None:
    """Draw the report into a file, if it has any time to show."""
    if report.results or any(total(each.partitions) for each in report.networks):
        with writing_errors(path):
            draw(report).savefig(path, dpi=110 if report.results else 150, facecolor="white")


def draw(report: Report) -> Any:
    """Return a Matplotlib figure, with a panel for each table or a slide for each network."""
    from matplotlib.figure import Figure

    if networks := [each for each in report.networks if total(each.partitions)]:
        check(not report.results, "the reports have both networks and single problems; expected a --plot for each")
        return picture.draw(networks, report.system.get("name", "an unknown device"))
    groups = report.groups()
    squeeze = min(1, _MOST_LABELLED_ROWS / len(report.results))
    heights = [len(results) * _ROW_INCHES * squeeze + _FRAME_INCHES for results in groups.values()]
    names = _LETTER_INCHES * max(len(_label(result)) for result in report.results)
    figure = Figure((_WIDTH_INCHES + names, sum(heights) + 0.3), layout="constrained")
    figure.suptitle(f"primdesc on {report.system.get('name', 'an unknown device')}")
    panels = figure.subplots(len(groups), squeeze=False, height_ratios=heights)[:, 0]
    for panel, (title, results) in zip(panels, groups.items(), strict=True):
        _draw_panel(panel, title, results, labelled=squeeze == 1)
    return figure


def _label(result: Result) -> str:
    return result.name[:80] + f" {result.settings.direction}" * result.is_mixed + " WRONG" * result.is_wrong


def _draw_panel(panel: Any, title: str, results: Sequence[Result], labelled: bool) -> None:
    from matplotlib.ticker import LogFormatter

    rows = range(len(results))
    panel.scatter([r.floor_us for r in results], rows, 90, _FLOOR, marker="|", label="floor")
    for peer in dict.fromkeys(result.peer for result in results if result.peer_us):
        raced = [(row, r) for row, r in enumerate(results) if r.peer == peer and r.peer_us]
        raced_rows, theirs, ours = zip(*((row, r.peer_us, r.time_us) for row, r in raced), strict=True)
        panel.hlines(raced_rows, ours, theirs, "#bbbbbb", zorder=0)
        panel.scatter(theirs, raced_rows, 22, _PEER, marker="s" if peer != "our f16" else "^", label=peer)
        title += f"; {statistics.geometric_mean(r.speedup or 1 for _, r in raced):.2f}x {peer}"
    if logged := [(r.logged_us, row) for row, r in enumerate(results) if r.logged_us]:
        panel.scatter(*zip(*logged, strict=True), 22, "#009e73", marker="D", label="in the log")
    panel.scatter([r.time_us for r in results], rows, 26, _OURS, marker="o", label="primdesc")

    panel.set(xscale="log", xlabel="microseconds for one call (less is better)", ylim=(len(results) - 0.4, -0.6))
    panel.xaxis.set_major_formatter("{x:,g}")
    panel.xaxis.set_minor_formatter(LogFormatter(labelOnlyBase=False))  # 20, where the default writes 2 x 10^1
    panel.set_title(title, fontsize=10, parse_math=False)
    names = list(map(_label, results))
    panel.set_yticks(rows if labelled else [], names if labelled else [], fontsize=8, parse_math=False)
    panel.grid(axis="x", which="both", alpha=0.2)
    panel.legend(fontsize=8, loc="upper left", bbox_to_anchor=(1, 1))

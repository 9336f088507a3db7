"""A picture of a network's partitions and of where its time goes, in the shape of a slide."""

import itertools
from collections.abc import Mapping, Sequence
from typing import Any

from primdesc.bench.networks.result import OURS, NetworkResult
from primdesc.network.explain import Row, by_kind, total

_SLIDE_INCHES = 12.8, 7.2
_INK, _FAINT, _RULE = "#222222", "#6b6b6b", "#d9d9d9"
# Okabe and Ito's colours and then Tol's, which readers with any colour vision tell apart. Common kinds keep theirs.
_PALETTE = "#0072b2", "#56b4e9", "#009e73", "#e69f00", "#d55e00", "#cc79a7", "#332288", "#999933", "#882255", "#44aa99"
_USUAL_KINDS = "convolution", "pointwise convolution", "depthwise convolution", "matmul", "elementwise"
_MOST_KINDS, _MOST_LAYERS, _MOST_DOTS = 8, 5, 8
_OTHER = "other"
_LEAST_LABELLED_SHARE = 0.07  # of the time, for a stage


def draw(results: Sequence[NetworkResult], device: str) -> Any:
    """Return a Matplotlib figure with a slide for each network. Its times are measured ones, or else estimates."""
    from matplotlib.figure import Figure

    width, height = _SLIDE_INCHES
    figure = Figure((width, height * len(results)))
    for slide, result in zip(figure.subfigures(len(results), squeeze=False)[:, 0], results, strict=True):
        rows, colours = result.partitions, _colours(result.partitions)
        _draw_titles(slide, result, device)
        _draw_timeline(_panel(slide, 0.06, 0.765, 0.91, 0.1), rows, colours)
        _draw_partitions(_panel(slide, 0.06, 0.465, 0.91, 0.23), _panel(slide, 0.06, 0.402, 0.91, 0.06), rows, colours)
        _draw_kinds(_panel(slide, 0.06, 0.03, 0.37, 0.27), rows, colours)
        if sum(bool(each.time_us) for each in result.contenders.values()) > 1:
            _draw_contenders(_panel(slide, 0.48, 0.03, 0.49, 0.27), result)
        else:
            _draw_longest(_panel(slide, 0.48, 0.03, 0.49, 0.27), rows, colours)
    return figure


def _colours(rows: Sequence[Row]) -> dict[str, str]:
    """Return the colour of each kind. Those that take the least time share grey."""
    kinds = list(by_kind(rows))
    named = kinds if len(kinds) <= _MOST_KINDS else kinds[: _MOST_KINDS - 1]
    usual = dict(zip(_USUAL_KINDS, _PALETTE, strict=False))
    spare = iter([*_PALETTE[len(usual) :], *(usual[kind] for kind in usual if kind not in named)])
    return {kind: usual.get(kind) or next(spare) for kind in named} | {_OTHER: "#aaaaaa"}


def _colour_of(row: Row, colours: Mapping[str, str]) -> str:
    return colours.get(row.kind, colours[_OTHER])


def _duration(microseconds: float) -> str:
    if microseconds >= 1000:
        return f"{microseconds / 1000:,.2f} ms"
    return f"{microseconds:.{int(microseconds < 100)}f} \N{MICRO SIGN}s"


def _panel(slide: Any, *box: float) -> Any:
    panel = slide.add_axes(box, xticks=[], yticks=[], facecolor="none")
    panel.spines[:].set_visible(False)
    panel.tick_params(length=0, labelsize=10, labelcolor=_FAINT)
    return panel


def _heading(panel: Any, text: str) -> None:
    panel.set_title(text, loc="left", fontsize=12, fontweight="bold", color=_INK)


def _draw_titles(slide: Any, result: NetworkResult, device: str) -> None:
    rows = result.partitions
    fused = f"{sum(row.nodes for row in rows):,} operations fused into {len(rows):,} partitions"
    if result.time_us:
        time = f"{_duration(result.time_us)} on {device}, and {_duration(total(rows))} one by one"
    else:
        time = f"an estimated {_duration(total(rows))} on {device}"
    slide.text(0.06, 0.94, result.name[-70:], fontsize=20, fontweight="bold", color=_INK, parse_math=False)
    slide.text(0.06, 0.897, f"{fused}: {time}", fontsize=13, color=_FAINT, parse_math=False)


def _draw_timeline(panel: Any, rows: Sequence[Row], colours: Mapping[str, str]) -> None:
    """Draw one call from left to right, under the stages in which the size of the image stays the same."""
    whole, times = total(rows), [row.microseconds for row in rows]
    starts = [0, *itertools.accumulate(times)]
    fills = [_colour_of(row, colours) for row in rows]
    panel.barh(0, times, 1, starts[:-1], color=fills, edgecolor="white", linewidth=min(0.8, 60 / len(rows)))
    for size, stage in itertools.groupby(enumerate(_image_sizes(rows)), key=lambda entry: entry[1]):
        numbers = [number for number, _ in stage]
        start, end = starts[numbers[0]], starts[numbers[-1] + 1]
        if size and end - start >= _LEAST_LABELLED_SHARE * whole:
            panel.plot([start + whole / 500, end - whole / 500], [0.65, 0.65], color=_FAINT, linewidth=1)
            label = f"{size}: {(end - start) / whole:.0%}"
            panel.text((start + end) / 2, 0.75, label, ha="center", va="bottom", fontsize=10, color=_INK)
    panel.set(xlim=(0, whole), ylim=(-0.5, 1.25))


def _image_sizes(rows: Sequence[Row]) -> list[str]:
    """Return for each partition the size of the latest image, or before there is one, that of the first."""
    sizes = [row.image for row in rows]
    return list(itertools.accumulate(sizes, lambda a, b: b or a, initial=next(filter(None, sizes), "")))[1:]


def _draw_partitions(panel: Any, below: Any, rows: Sequence[Row], colours: Mapping[str, str]) -> None:
    """Draw a bar for each partition, and under it a dot for each of its operations."""
    numbers, fills = range(len(rows)), [_colour_of(row, colours) for row in rows]
    _heading(panel, "Each partition in \N{MICRO SIGN}s, with a dot for each operation that it fuses")
    panel.bar(numbers, [row.microseconds for row in rows], 0.8, color=fills, zorder=2)
    if total(rows, "floor_us"):
        ends = [[number + side for number in numbers] for side in (-0.4, 0.4)]
        panel.hlines([row.floor_us or 0 for row in rows], *ends, _INK, linewidth=1.2, zorder=3, label="floor")
        panel.legend(loc="lower right", bbox_to_anchor=(1, 0.98), frameon=False, borderpad=0, handlelength=1)
    panel.yaxis.set_major_locator(_locator(4))
    panel.yaxis.set_major_formatter("{x:,g}")
    panel.grid(axis="y", color=_RULE, zorder=0)
    dots = [(x, y, fills[x]) for x, row in enumerate(rows) for y in range(min(row.nodes, _MOST_DOTS))]
    xs, ys, inks = zip(*dots, strict=True)
    below.scatter(xs, ys, min(9, (600 / len(rows)) ** 2), inks, linewidths=0)
    below.set_ylim(max(*ys, 4) + 0.5, -0.7)
    below.xaxis.set_major_locator(_locator(12))
    for each in (panel, below):
        each.set_xlim(-0.6, len(rows) - 0.4)


def _locator(most: int) -> Any:
    from matplotlib.ticker import MaxNLocator

    return MaxNLocator(most, integer=True, steps=[1, 2, 5, 10])


def _draw_bars(panel: Any, bars: Sequence[tuple[str, float, str, str]], label_share: float) -> None:
    """Draw labelled bars, each (label, time, colour, remark). The labels take this share of the width."""
    longest = max(time for _, time, _, _ in bars)
    for line, (label, time, colour, remark) in enumerate(bars):
        length = (1 - label_share) * 0.55 * time / longest
        name, _, detail = label.partition("\n")
        panel.text(0, line - 0.17 * bool(detail), name, va="center", fontsize=10, color=_INK, parse_math=False)
        panel.text(0, line + 0.22, detail, va="center", fontsize=8, color=_FAINT, parse_math=False)
        panel.barh(line, length, 0.7, label_share, color=colour)
        panel.text(label_share + length + 0.01, line, remark, va="center", fontsize=10, color=_FAINT)
    panel.set(xlim=(0, 1), ylim=(max(_MOST_LAYERS, len(bars)) - 0.5, -0.5))


def _draw_kinds(panel: Any, rows: Sequence[Row], colours: Mapping[str, str]) -> None:
    kinds = {kind: some for kind, some in by_kind(rows).items() if kind in colours}
    if others := [row for row in rows if row.kind not in colours]:
        kinds[_OTHER] = others
    _heading(panel, "By kind")
    remarks = {kind: f"{total(some) / total(rows):.1%}, {_duration(total(some))}" for kind, some in kinds.items()}
    bars = [(f"{kind} ({len(some)})", total(some), colours[kind], remarks[kind]) for kind, some in kinds.items()]
    _draw_bars(panel, bars, 0.45)


def _draw_longest(panel: Any, rows: Sequence[Row], colours: Mapping[str, str]) -> None:
    """Draw the layers that take the longest, with all their repeats."""
    layers: dict[tuple[str, ...], list[Row]] = {}
    for row in rows:
        layers.setdefault((row.operations, row.inputs, row.result), []).append(row)
    bars = []
    for repeats in sorted(layers.values(), key=total, reverse=True)[:_MOST_LAYERS]:
        row, count = repeats[0], f"{len(repeats)} \N{MULTIPLICATION SIGN} " * (len(repeats) > 1)
        operations = row.operations if len(row.operations) <= 48 else row.operations[:47] + "\N{HORIZONTAL ELLIPSIS}"
        label = f"{count}{operations}\n{row.inputs or row.result}"
        bars.append((label, total(repeats), _colour_of(row, colours), _duration(total(repeats))))
    _heading(panel, "The longest layers")
    _draw_bars(panel, bars, 0.62)


def _draw_contenders(panel: Any, result: NetworkResult) -> None:
    times = {name: each.time_us for name, each in result.contenders.items() if each.time_us}
    bars = []
    for name, time in sorted(times.items(), key=lambda entry: entry[1]):
        ratio = f", {time / times[OURS]:.2f}x" if OURS in times and name != OURS else ""
        bars.append((name, time, _PALETTE[0] if name.startswith(OURS) else "#aaaaaa", _duration(time) + ratio))
    _heading(panel, "The whole model")
    _draw_bars(panel, bars, 0.3)

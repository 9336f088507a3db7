"""Time convolution layers beside autotuned cuDNN and the floor, and check their results."""

import argparse
import dataclasses
import re
from collections.abc import Sequence
from pathlib import Path

import primdesc as dnn
from primdesc.bench import Layer, Settings, describe, read_layers
from primdesc.bench.lists import BUILT_IN, read_list
from primdesc.bench.report import TOLERANCES, Report, merge
from primdesc.bench.runner import Runner
from primdesc.bench.table import Table, preamble
from primdesc.errors import InvalidArgumentError, check


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """The options, under benchdnn's names where it has them."""
    add = parser.add_argument
    add(
        "problems",
        nargs="*",
        metavar="PROBLEMS",
        help=f"a file, a problem such as mb8ic64ih56oc64kh3ph1, or a built-in list: {', '.join(BUILT_IN)}",
    )
    add("--batch", action="append", default=[], type=Path, metavar="FILE", help="a file of problems")
    add("--match", default="", metavar="REGEX", help="run only layers whose name or problem matches")
    add("--mb", type=int, default=0, metavar="N", help="replace each problem's batch size")
    add("--engine", choices=["cpu", "gpu"], help="default: the GPU where one is usable")
    add("--dt", choices=list(TOLERANCES), help="the data type (default: f16 on a GPU, f32 on the CPU)")
    add("--stag", default="nhwc", metavar="TAG", help="the layout of src and dst: nhwc (default), nchw, aBx16b, ...")
    add("--fused", action="store_true", help="add bias, residual and ReLU")
    add("--impl", metavar="NAME", help="force an implementation; layers that it refuses are skipped")
    add("--no-peer", action="store_true", help="leave PyTorch out: faster, and results are not checked")
    add("--json", type=Path, metavar="FILE", help="write the results there, after every layer")
    add("--merge", nargs="+", type=Path, metavar="JSON", help="run nothing; show earlier runs as one")


def run(options: argparse.Namespace) -> int:
    """Measure or merge. The status is 1 if a result is wrong."""
    report = _merge(options) if options.merge else _measure(options)
    return int(any(result.is_wrong for result in report.results))


def _select_layers(options: argparse.Namespace) -> list[Layer]:
    check(options.problems or options.batch, f"no problems are given; try a built-in list: {', '.join(BUILT_IN)}")
    check(options.mb >= 0, f"--mb is {options.mb}; expected a batch size, or 0 to keep each problem's")
    try:
        pattern = re.compile(options.match)
    except re.error as error:
        raise InvalidArgumentError(f"--match is {options.match!r}; expected a regular expression ({error})") from None
    layers = [layer for source in options.problems for layer in read_layers(source)]
    layers += [layer for path in options.batch for layer in read_list(path)]
    matching = [layer for layer in layers if pattern.search(layer.name) or pattern.search(layer.problem)]
    check(matching, f"--match is {options.match!r}, which matches none of the {len(layers)} layers")
    return [dataclasses.replace(layer, batch=options.mb or layer.batch) for layer in matching]


def _runnable(engine: dnn.Engine, layers: Sequence[Layer], settings: Settings) -> list[Layer]:
    """The layers that something accepts. Describing compiles nothing, so bad options show before any wait."""
    accepted, refusals = [], []
    for layer in layers:
        try:
            describe(engine, layer, settings)
            accepted.append(layer)
        except dnn.UnimplementedError as refusal:
            refusals.append(f"{layer.label}: {refusal}")
    if not accepted:
        raise InvalidArgumentError(f"every layer is refused; {refusals[0]}")
    for line in refusals:
        print(f"Skipped {line}")
    return accepted


def _measure(options: argparse.Namespace) -> Report:
    layers = _select_layers(options)
    engine = dnn.Engine(options.engine)
    dtype = options.dt or ("f16" if engine.kind == "gpu" else "f32")
    settings = Settings(dtype, options.stag, options.fused, options.impl)
    layers = _runnable(engine, layers, settings)
    runner = Runner(engine, settings, with_peer=not options.no_peer)
    report = runner.report
    table = Table((layer.label for layer in layers), report.peer)
    print(preamble(report), "", settings, table.heading(), sep="\n", flush=True)
    for layer in layers:
        print(table.row(runner.run(layer)), flush=True)
        if options.json:
            report.save(options.json)
    print(table.summary(report.results))
    return report


def _merge(options: argparse.Namespace) -> Report:
    check(not options.problems and not options.batch, "--merge runs nothing, so it takes no problems")
    report = merge(options.merge)
    table = Table((result.name for result in report.results), report.peer)
    print(preamble(report))
    for settings in dict.fromkeys(result.settings for result in report.results):
        results = [result for result in report.results if result.settings == settings]
        print("", settings, table.heading(), *map(table.row, results), table.summary(results), sep="\n")
    if options.json:
        report.save(options.json)
    return report

"""What `primdesc bench` and `primdesc explain` do with a whole network."""

import argparse
import functools
import os
import re
from collections.abc import Iterator, Sequence
from typing import Any

from tqdm import tqdm

import primdesc as dnn
from primdesc.base.errors import check
from primdesc.base.values import show
from primdesc.bench.lists import BUILT_IN
from primdesc.bench.networks.result import DEFAULT, EAGER, OURS, PEER, NetworkResult
from primdesc.bench.networks.sizes import NETWORKS
from primdesc.bench.networks.sources import Loaded, Source, is_onnx, torch_device
from primdesc.bench.networks.timing import time_networks
from primdesc.bench.report import Report
from primdesc.cli.options import integers

NETWORK_HELP = f"a .onnx file, any model of timm, or {', '.join(NETWORKS)}"

# Of the options of `primdesc bench`, those that mean something to a network.
_TAKEN = {"command", "problems", "network", "shape", "mb", "dt", "engine", "peer", "quiet", "json", "plot", "freeze"}


def add_arguments(group: Any) -> None:
    """Add the options that both commands have for a network."""
    add = group.add_argument
    add("--shape", action="append", default=[], metavar="[INPUT=]DIMS", help="an input's dims, as in 8x3x256x256")
    add("--no-freeze", dest="freeze", action="store_false", help="read a PyTorch model's weights on every call")


def named_in(options: argparse.Namespace) -> list[str]:
    """Return the networks of a `bench` command. A bare name is one unless it is that of a list of layers."""

    def is_network(word: str) -> bool:
        return is_onnx(word) or (word in NETWORKS and word not in BUILT_IN and not os.path.exists(word))

    names = [*filter(is_network, options.problems), *options.network]
    others = [word for word in options.problems if not is_network(word)]
    for word in others:
        check(not names, f"{show(word)} is given beside a network; expected a run for each")
    check(names or (options.freeze and not options.shape), "--shape and --no-freeze are for a network; none is given")
    return list(dict.fromkeys(names))


def source_of(name: str, dtype: str, batch: str, shapes: Sequence[str]) -> Source:
    """Return a network with the values of the options that shape it."""
    check(re.fullmatch(r"[0-9]{1,9}", batch), f"--mb is {show(batch)}; expected a batch size, or 0")
    entries = (text.rpartition("=") for text in shapes)
    given = {input: integers(dims, "--shape", "8x3x256x256") for input, _, dims in entries}
    return Source(name, dtype, int(batch), given)


def load(source: Source, engine: dnn.Engine, freeze: bool) -> Loaded:
    """Return the descriptors of a network on any engine, even one that only plans."""
    return source.from_onnx(engine) if source.is_onnx else source.from_model(*source.model("cpu"), engine, freeze)


def measure(options: argparse.Namespace, defaults: argparse.Namespace, report: Report) -> Iterator[NetworkResult]:
    """Yield the result of each network at each batch size and type. It adds the peer's versions to the report."""
    for name, value in vars(options).items():
        is_idle = name not in _TAKEN and value != getattr(defaults, name)
        check(not is_idle, f"--{value if name == 'driver' else name} does not apply to a network")
    engine = dnn.Engine(options.engine)
    types = (options.dt or ("f16" if engine.kind == "gpu" else "f32")).split(",")
    make = functools.partial(source_of, shapes=options.shape)
    sources = [make(name, dtype, mb) for name in named_in(options) for mb in options.mb.split(",") for dtype in types]
    for source in sources:
        yield time_networks(source.from_onnx(engine)) if source.is_onnx else _of_model(source, engine, options, report)


def _of_model(source: Source, engine: dnn.Engine, options: argparse.Namespace, report: Report) -> NetworkResult:
    """Time a PyTorch model. Its peer comes first, as cuDNN would not tune a layer that it has run untuned."""
    model, x = source.model(torch_device(engine))
    contenders = {}
    if options.peer != "none":
        from primdesc.bench.networks.contest import Contest  # which needs PyTorch

        timed = [OURS, *[DEFAULT] * (not options.freeze), *[PEER, EAGER] * (options.peer != "judge")]
        with source.trying(x):
            contest = Contest(engine, model, x, tunes=PEER in timed)
        for name in tqdm(dict.fromkeys([*timed, EAGER]), "compiling", unit="contender", leave=False, disable=None):
            contest.compile(name)
            contest.warm_up(name)
        contest.measure(*timed)
        contenders = contest.results
        report.system |= contest.versions
    result = time_networks(source.from_model(model, x, engine, options.freeze))
    return result.model_copy(update={"contenders": contenders})

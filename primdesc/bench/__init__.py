"""The benchmark behind `primdesc bench`.

Its pieces also serve scripts, such as this sweep over the tilings of each layer:

    for layer in read_layers("resnet50"):
        for variant in describe(engine, layer, Settings()).variants():
            print(layer.name, variant, time_descriptor(describe(engine, layer, Settings(impl=variant))))
"""

from primdesc.bench.descriptors import describe
from primdesc.bench.lists import read_layers, read_problems, read_source
from primdesc.bench.networks.result import NetworkResult
from primdesc.bench.networks.timing import time_network
from primdesc.cases.settings import Settings
from primdesc.cases.shapes import Layer, parse_layer
from primdesc.core.timing import time_descriptor

__all__ = [
    "Layer",
    "NetworkResult",
    "Settings",
    "describe",
    "parse_layer",
    "read_layers",
    "read_problems",
    "read_source",
    "time_descriptor",
    "time_network",
]

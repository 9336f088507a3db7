"""The benchmark behind `primdesc bench`, built on the public API alone.

Its pieces also serve scripts, such as this sweep over the tilings of each layer:

    for layer in read_layers("resnet50"):
        for variant in describe(engine, layer, Settings()).variants():
            print(layer.name, variant, time_descriptor(describe(engine, layer, Settings(impl=variant))))
"""

from primdesc.bench.convolution import Settings, describe
from primdesc.bench.layers import Layer, parse_layer
from primdesc.bench.lists import read_layers
from primdesc.bench.timing import time_descriptor

__all__ = ["Layer", "Settings", "describe", "parse_layer", "read_layers", "time_descriptor"]

"""What the cases of matmul and of inner product share."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from primdesc.cases.draw import (
    Fields,
)
from primdesc.cases.operation import Case, Operation
from primdesc.cases.options import LoggedTensor, Option, Options, logged_tensor, tensor_in
from primdesc.cases.settings import Direction, Settings, data_type
from primdesc.core.descriptor import PrimitiveDesc
from primdesc.engine.engine import Engine
from primdesc.ir.tensor import Ints
from primdesc.memory.desc import MemoryDesc


class ProductCase(Case):
    """A case in which benchdnn's `wei:per_oc`, which arrives as a convolution's mask, means a scale for each column."""

    def desc(self, engine: Engine, **changes: Any) -> PrimitiveDesc:
        attributes, weights = dict(self.attributes), self.keywords.get("weights")
        for field in ("scales", "zero_points"):
            if weights and attributes.get(field, {}).get("weights") in (1, 3):
                column = 1 << weights.ndims - 1 if self.desc_class.kind == "matmul" else 1
                attributes[field] = attributes[field] | {"weights": column}
        return Case(self.desc_class, self.keywords, attributes).desc(engine, **changes)


class Product(Operation):
    """What inner product and matmul share: three layouts, and a bias."""

    problem_options = {
        "stag": Option("any", "the layout of src"),
        "wtag": Option("any", "the layout of the weights"),
        "dtag": Option("any", "the layout of dst"),
    }
    setting_options = {"bia-dt": Option("undef", "adds a bias of this type"), "strides": Option("")}
    is_gemm = True
    largest_input = 2

    def case(self, direction: Direction, forward: Fields, inference: bool = False) -> Case:
        return ProductCase(**vars(super().case(direction, forward, inference)))

    def caption(self, options: Options) -> str:
        tags = [options[name] for name in ("stag", "wtag", "dtag")]
        return "any" if set(tags) == {"any"} else ":".join(tags)

    def settings(self, options: Options, common: Settings) -> Settings:
        return replace(common, bias_dtype="" if options["bia-dt"] == "undef" else data_type(options["bia-dt"]))

    def tensors(self, problem: Any, settings: Settings, src: Ints, weights: Ints, bias: Ints, dst: Ints) -> Fields:
        """Return the descriptors of a listed problem whose tensors have these dims."""
        types = settings.types
        tensors = {
            "src": tensor_in(problem["stag"], src, types.src),
            "weights": tensor_in(problem["wtag"], weights, types.weights),
            "dst": tensor_in(problem["dtag"], dst, types.dst),
        }
        if settings.has_bias:
            tensors["bias"] = MemoryDesc(bias, settings.bias_dtype or ("f64" if types.dst == "f64" else "f32"))
        return tensors

    def logged_options(self, tensors: Mapping[str, LoggedTensor], details: Options) -> dict[str, str]:
        src, weights, dst = (logged_tensor(tensors, name) for name in ("src", "wei", "dst"))
        types, bias = [src.dtype, weights.dtype, dst.dtype], tensors.get("bia") or tensors.get("diff_bia")
        return super().logged_options(tensors, details) | {
            "dt": types[0] if len(set(types)) == 1 else ":".join(types),
            "bia-dt": bias.dtype if bias else "",
            "stag": src.asked,
            "wtag": weights.asked,
        }

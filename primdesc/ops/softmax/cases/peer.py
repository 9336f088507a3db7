"""Softmax in PyTorch."""

from functools import partial

import torch

from primdesc.cases.peer import Call, Tensors, TorchPeer
from primdesc.cases.settings import Settings
from primdesc.cases.shapes import ShapeWithOptions


class _Softmax(TorchPeer):
    def call(self, problem: ShapeWithOptions, settings: Settings, tensors: Tensors) -> Call:
        axis, log = int(problem["axis"]), problem["alg"] == "LOGSOFTMAX"
        if settings.is_forward:
            return partial(torch.log_softmax if log else torch.softmax, tensors["src"], axis)
        backward = torch.ops.aten._log_softmax_backward_data if log else torch.ops.aten._softmax_backward_data
        return partial(backward, tensors["diff_dst"], tensors["dst"], axis, tensors["dst"].dtype)


PEER = _Softmax()

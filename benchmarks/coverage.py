"""Run models of many families through the backend of `torch.compile`, and compare them with eager PyTorch.

    python -m benchmarks.coverage [NAME ...] [--device cuda] [--dtype float16] [--plan] [--jobs 16]

The models are timm's, and the encoders of BERT and Whisper from transformers, with random weights. Each line gives the
error of the backend and of eager PyTorch against a run in f32 (or for f32, in f64), whether `strict=True` took the
model, and what stayed with PyTorch. `--plan` only plans for an H200, and so needs no GPU.
"""

import argparse
import concurrent.futures
import copy
import multiprocessing
import os
import sys
import time

import torch

import primdesc.torch
from primdesc.bench.networks.models import let_torchvision_import
from primdesc.cuda.plan.device import H200
from primdesc.engine.planning import planning_engine
from primdesc.torch.backend.compiler import compile_graph

TIMM = """
    beit_base_patch16_224 botnet26t_256 cait_xxs24_224 coat_lite_tiny coatnet_nano_rw_224 convmixer_768_32
    convnextv2_atto crossvit_tiny_240 deit_tiny_distilled_patch16_224 densenet121 dla34 dpn68 edgenext_xx_small
    efficientformer_l1 efficientvit_b0 eva02_tiny_patch14_224 fastvit_t8 focalnet_tiny_srf ghostnet_100 hrnet_w18_small
    inception_v3 levit_128s maxvit_nano_rw_256 mixer_s32_224 mixnet_s mobilenetv3_small_100 mobilevit_xxs nf_regnet_b0
    pit_ti_224 poolformer_s12 pvt_v2_b0 repvgg_a0 res2net50_48w_2s resnest14d resnetv2_50x1_bit skresnet18
    swin_tiny_patch4_window7_224 tf_efficientnetv2_b0 vgg11_bn xcit_nano_12_p16_224
"""
NAMES = [*TIMM.split(), "bert", "whisper"]
BATCH = 2
# The backend passes if its error is below this many times eager's, or below what f32's own rounding gives.
SLACK, FLOOR = 1.5, 1e-4


class Encoder(torch.nn.Module):
    """A model of transformers that gives one tensor."""

    def __init__(self, model):
        super().__init__()
        self.model = model

    def forward(self, *inputs):
        return self.model(*inputs).last_hidden_state


def encoder(name):
    """Return a small BERT with a batch that has padding, or Whisper's smallest encoder with a spectrogram."""
    import transformers

    if name == "bert":
        config = transformers.BertConfig(hidden_size=256, num_hidden_layers=4, num_attention_heads=4)
        mask = torch.ones(BATCH, 128, dtype=torch.long)
        mask[-1, 100:] = 0
        return Encoder(transformers.BertModel(config)), [torch.randint(config.vocab_size, mask.shape), mask]
    model = transformers.models.whisper.modeling_whisper.WhisperEncoder(transformers.WhisperConfig())
    return Encoder(model), [torch.randn(BATCH, 80, 3000)]


def classifier(name):
    """Return a model of timm's and images. Its norms get scales and statistics, so that no branch is zero."""
    import timm

    model = timm.create_model(name)
    images = torch.randn(2 * BATCH, *model.pretrained_cfg["input_size"])
    for module in model.modules():
        if isinstance(module, torch.nn.modules.batchnorm._BatchNorm):
            module.momentum = 1.0
            if module.affine:
                module.weight.uniform_(0.4, 0.8), module.bias.normal_(0, 0.2)
    for key, parameter in model.named_parameters():
        if "gamma" in key or key.endswith("gain") or not parameter.any():
            parameter.normal_(0.3, 0.05) if parameter.ndim != 2 else parameter.normal_(0, 0.02)
    if any(getattr(module, "momentum", None) == 1 for module in model.modules()):
        model.train()(images)
    return model, [images[:BATCH]]


def build(name):
    """Return a model in f32 on the CPU, and its inputs."""
    let_torchvision_import()
    torch.manual_seed(0)
    model, inputs = encoder(name) if name in ("bert", "whisper") else classifier(name)
    return model.eval(), inputs


def moved(model, inputs, device, dtype):
    """Return copies of the model and its inputs."""
    inputs = [x.to(device, dtype if x.is_floating_point() else None) for x in inputs]
    return copy.deepcopy(model).to(device, dtype), inputs


def compared(original, given, device, dtype):
    """Return whether the backend is as good as eager PyTorch, whether it was strict, and the errors in words."""
    model, inputs = moved(original, given, device, torch.float64 if dtype == torch.float32 else torch.float32)
    expected = model(*inputs)
    model, inputs = moved(original, given, device, dtype)
    try:
        result, is_strict = torch.compile(model, backend=compile_graph, options={"strict": True})(*inputs), True
    except torch._dynamo.exc.BackendCompilerFailed as failure:
        if not isinstance(failure.inner_exception, primdesc.UnimplementedError):
            raise
        result, is_strict = torch.compile(model, backend=compile_graph)(*inputs), False
    eager = model(*inputs)
    ours, theirs = (((each - expected).norm() / expected.norm()).item() for each in (result, eager))
    passes = ours <= max(SLACK * theirs, FLOOR) and result.stride() == eager.stride()
    return passes, is_strict, f"error {ours:.1e}, eager's {theirs:.1e}"


def report(name, arguments):
    """Return whether the model passes, whether it does so with `strict=True`, and the rest of its line."""
    torch._dynamo.reset()
    model, inputs = build(name)
    dtype = getattr(torch, arguments.dtype or ("float32" if arguments.device == "cpu" else "float16"))
    passes, is_strict, words = (True, False, "") if arguments.plan else compared(model, inputs, arguments.device, dtype)
    if is_strict:
        return passes, is_strict, words
    model, inputs = moved(model, inputs, arguments.device, dtype)
    found = primdesc.torch.explain(model, *inputs, engine=planning_engine(H200) if arguments.plan else None)
    partitions = sum(len(network.partitions) for network in found.networks)
    stays = [f"{count} {operator} ({reason})" for (operator, reason), count in found.stays.items()]
    plan = f"{len(found.networks)} networks of {partitions} partitions"
    return passes, not stays, "; ".join(filter(None, [words, plan, *stays]))


def outcome(name, arguments):
    """Return whether the model passes, whether it is strict, and its line, which names any exception."""
    torch.set_grad_enabled(False)
    torch.backends.cudnn.allow_tf32 = False
    start = time.perf_counter()
    try:
        passes, is_strict, words = report(name, arguments)
    except Exception as error:
        passes, is_strict, words = False, False, " ".join(f"{type(error).__name__}: {error}".split())[:400]
    verdict = "FAILED" if not passes else "strict" if is_strict else "mixed"
    return passes, is_strict, f"{name:32} {verdict:6} {time.perf_counter() - start:4.0f} s  {words}"


def take_cores(shares):
    """Keep this process to one share of the cores, or each would start a compiler for every core."""
    os.sched_setaffinity(0, cores := shares.get())
    torch.set_num_threads(len(cores))


def outcomes(arguments):
    """Yield the outcome of each model as it ends."""
    cores, context = sorted(os.sched_getaffinity(0)), multiprocessing.get_context("spawn")
    count, shares = min(arguments.jobs, len(cores)), context.SimpleQueue()
    for first in range(count):
        shares.put(cores[first::count])
    with concurrent.futures.ProcessPoolExecutor(count, context, take_cores, [shares]) as pool:
        futures = [pool.submit(outcome, name, arguments) for name in arguments.names]
        yield from (future.result() for future in concurrent.futures.as_completed(futures))


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("names", nargs="*", default=NAMES, metavar="NAME", help="any of timm's, bert or whisper")
    parser.add_argument("--device", default="cuda" if torch.cuda.is_available() else "cpu")
    parser.add_argument("--dtype", choices=["float32", "float16", "bfloat16"], help="float16 on a GPU, else float32")
    parser.add_argument("--plan", action="store_true", help="only plan, for an H200")
    parser.add_argument("--jobs", type=int, default=1, help="the number of processes, each on cores of its own")
    arguments = parser.parse_args()
    passed = strict = 0
    for passes, is_strict, line in outcomes(arguments):
        passed, strict = passed + passes, strict + (passes and is_strict)
        print(line, flush=True)
    print(f"{passed} of {len(arguments.names)} models pass, {strict} of them with strict=True.")
    sys.exit(passed < len(arguments.names))


if __name__ == "__main__":
    main()

"""Time models with operators that primdesc lacks, through its backend and through plain `torch.compile`.

    python -m benchmarks.mixed_models [NAME ...] [--seconds 70] [--tiny]

The models have random weights, and both contenders have default options. `gpt2` is six layers of GPT-2 on 8 texts of
512 tokens, and `gpt2_step` is one more token with a static KV cache. `detector` is RetinaNet on ResNet-18, up to the
choice of its best boxes. Each model and contender has a process. They compile side by side, and then take turns to be
timed. One that is not ready in time is given up.
"""

import argparse
import multiprocessing
import multiprocessing.connection
import os
import statistics
import time

CONTENDERS = ("primdesc", "inductor")
TURN_SECONDS = 1.5  # set aside for each process
BURST, BURSTS = 10, 5
CACHE_LENGTH = 512  # more than the steps that are run, each of which takes a place


def gpt2(device, dtype, tiny, has_cache=False):
    """Return a function that gives GPT-2's logits, and its arguments."""
    import torch
    import transformers

    sizes = {"n_layer": 2, "n_embd": 32, "n_head": 2} if tiny else {"n_layer": 6}
    config = transformers.GPT2Config(**sizes)
    model = transformers.GPT2LMHeadModel(config).to(device, dtype).eval()
    tokens = torch.randint(config.vocab_size, (1, 8) if tiny else (8, 512), device=device)
    if not has_cache:
        return lambda tokens: model(tokens, use_cache=False).logits, [tokens]
    cache = transformers.StaticCache(config=config, max_cache_len=CACHE_LENGTH)
    model(tokens[:, :8], past_key_values=cache)
    return lambda tokens, cache: model(tokens, past_key_values=cache).logits, [tokens[:, :1].clone(), cache]


def detector(device, dtype, tiny):
    """Return a function that gives the logits and the offsets of RetinaNet's best boxes, and its arguments."""
    import torch
    from torchvision.models import detection

    backbone = detection.backbone_utils.resnet_fpn_backbone(backbone_name="resnet18", weights=None)
    model = detection.RetinaNet(backbone, num_classes=91).to(device, dtype).eval()

    def detect(images):
        found = model.head(list(model.backbone(images).values()))
        logits, anchors = found["cls_logits"].amax(2).topk(100)
        return logits, found["bbox_regression"].gather(1, anchors[..., None].expand(-1, -1, 4))

    return detect, [torch.randn((1, 3, 32, 32) if tiny else (4, 3, 512, 512), device=device, dtype=dtype)]


MODELS = {"gpt2": gpt2, "gpt2_step": lambda *given: gpt2(*given, has_cache=True), "detector": detector}


def microseconds(call, wait):
    """Return the median time of a call in a burst of them."""
    times = []
    for _ in range(BURSTS):
        wait()
        start = time.perf_counter()
        for _ in range(BURST):
            call()
        wait()
        times.append((time.perf_counter() - start) / BURST * 1e6)
    return statistics.median(times)


def work(name, contender, tiny, turn, parent):
    """Compile and send None. Then, holding `turn`, send each time as its name and value."""
    import torch

    from primdesc.bench.networks.models import let_torchvision_import
    from primdesc.torch.backend.compiler import compile_graph

    let_torchvision_import()
    torch.set_grad_enabled(False), torch.manual_seed(0)
    device, dtype = ("cuda", torch.float16) if torch.cuda.is_available() else ("cpu", torch.float32)
    function, arguments = MODELS[name](device, dtype, tiny)
    compiled = torch.compile(function, backend=compile_graph if contender == "primdesc" else contender)
    wait = torch.get_device_module(device).synchronize
    for _ in range(2):
        compiled(*arguments)
    wait()
    parent.send(None)
    with turn:
        parent.send(("clock", microseconds(lambda: compiled(*arguments), wait)))
        if device == "cuda":
            with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
                compiled(*arguments)
            parent.send(("device", microseconds(graph.replay, wait)))


def messages(pipes, deadline, only_one):
    """Yield each job with what it sends, until its pipe closes, or with `only_one` until it has sent something."""
    pipes = dict(pipes)
    while pipes and (ready := multiprocessing.connection.wait(list(pipes), max(deadline - time.time(), 0))):
        for pipe in ready:
            try:
                yield pipes[pipe], pipe.recv()
            except EOFError:
                del pipes[pipe]
            if only_one:
                pipes.pop(pipe, None)


def measured(names, tiny, seconds):
    """Return the times that came in, by model, contender and kind."""
    start, context = time.time(), multiprocessing.get_context("spawn")
    jobs = [(name, contender) for name in names for contender in CONTENDERS]
    threads = str(max(len(os.sched_getaffinity(0)) // len(jobs), 1))
    os.environ.update(OMP_NUM_THREADS=threads, TORCHINDUCTOR_COMPILE_THREADS=threads)
    turn, pipes, processes, ready = context.Lock(), {}, {}, set()
    try:
        with turn:  # so that nothing is timed beside a compiler
            for job in jobs:
                ours, theirs = context.Pipe(duplex=False)
                pipes[ours], processes[job] = job, context.Process(target=work, args=(*job, tiny, turn, theirs))
                processes[job].start()
                theirs.close()
            for job, _ in messages(pipes, start + seconds - TURN_SECONDS * len(jobs), only_one=True):
                ready.add(job)
                print(*job, f"is ready after {time.time() - start:.0f} s", flush=True)
            for job in processes.keys() - ready:
                processes[job].kill()
        waiting = {pipe: job for pipe, job in pipes.items() if job in ready}
        return {(*job, kind): value for job, (kind, value) in messages(waiting, start + seconds, only_one=False)}
    finally:
        for process in processes.values():
            process.kill()


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("names", nargs="*", default=list(MODELS), metavar="NAME", help=", ".join(MODELS))
    parser.add_argument("--seconds", type=float, default=70, help="for the whole run")
    parser.add_argument("--tiny", action="store_true", help="rehearse on small sizes")
    arguments = parser.parse_args()
    if unknown := set(arguments.names) - MODELS.keys():
        parser.error(f"no model is named {', '.join(sorted(unknown))}")
    times = measured(arguments.names, arguments.tiny, arguments.seconds)
    print(f"{'Model':10} {'Time':6} {'primdesc us':>12} {'Inductor us':>12} {'Speed-up':>9}")
    for name in arguments.names:
        for kind in "clock", "device":
            ours, theirs = (times.get((name, contender, kind), float("nan")) for contender in CONTENDERS)
            print(f"{name:10} {kind:6} {ours:12.0f} {theirs:12.0f} {theirs / ours:9.2f}".replace("nan", "  -"))


if __name__ == "__main__":
    main()

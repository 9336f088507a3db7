"""Trains a small classifier with descriptors alone: forward, backward and the update are all primitives."""

import functools
from collections.abc import Callable

import numpy as np

import primdesc as dnn

POINTS, HIDDEN, CLASSES, STEPS, RATE = 256, 32, 2, 100, 1.0


def main(engine: dnn.Engine) -> None:
    """Learn which points lie inside a circle, and print the loss before and after."""
    stream, rng = dnn.Stream(engine), np.random.default_rng(0)
    step: list[Callable[[dnn.Stream], None]] = []

    def new(values: np.ndarray) -> dnn.Memory:
        return dnn.reorder(values, dnn.MemoryDesc(values.shape, "f32"), engine)

    def like(memory: dnn.Memory) -> dnn.Memory:
        return dnn.Memory(memory.desc, engine)

    def add(describe: Callable[..., dnn.PrimitiveDesc], **memories: dnn.Memory) -> None:
        """Add a primitive to the step. Its descriptor takes the tensors under the names that `execute` has."""
        desc = describe(engine, **{name: memory.desc for name, memory in memories.items()})
        step.append(dnn.Primitive(desc).bind(**memories))

    points = rng.normal(size=(POINTS, 2))
    targets = np.eye(CLASSES)[(np.hypot(*points.T) < 1.2).astype(int)]
    x, diff_scores = new(points), new(-targets / POINTS)  # the loss is linear in the log-probabilities
    w1, b1 = new(rng.normal(size=(HIDDEN, 2))), new(np.zeros(HIDDEN))
    w2, b2 = new(rng.normal(size=(CLASSES, HIDDEN)) / HIDDEN), new(np.zeros(CLASSES))
    sums, hidden, logits, scores = (new(np.zeros((POINTS, width))) for width in (HIDDEN, HIDDEN, CLASSES, CLASSES))
    diff_hidden, diff_logits, diff_w1, diff_b1, diff_w2, diff_b2 = map(like, (hidden, logits, w1, b1, w2, b2))

    add(dnn.InnerProductForwardDesc, src=x, weights=w1, bias=b1, dst=sums)
    add(functools.partial(dnn.EltwiseForwardDesc, algorithm="relu"), src=sums, dst=hidden)
    add(dnn.InnerProductForwardDesc, src=hidden, weights=w2, bias=b2, dst=logits)
    add(functools.partial(dnn.SoftmaxForwardDesc, algorithm="log"), src=logits, dst=scores)

    softmax_backward = functools.partial(dnn.SoftmaxBackwardDesc, algorithm="log")
    relu_backward = functools.partial(dnn.EltwiseBackwardDesc, algorithm="relu")
    add(softmax_backward, diff_dst=diff_scores, dst=scores, diff_src=diff_logits)
    add(dnn.InnerProductBackwardWeightsDesc, src=hidden, diff_dst=diff_logits, diff_weights=diff_w2, diff_bias=diff_b2)
    add(dnn.InnerProductBackwardDataDesc, diff_dst=diff_logits, weights=w2, diff_src=diff_hidden)
    add(relu_backward, diff_dst=diff_hidden, src=sums, diff_src=diff_hidden)
    add(dnn.InnerProductBackwardWeightsDesc, src=x, diff_dst=diff_hidden, diff_weights=diff_w1, diff_bias=diff_b1)

    for parameter, gradient in (w1, diff_w1), (b1, diff_b1), (w2, diff_w2), (b2, diff_b2):
        update = dnn.SumDesc(engine, srcs=[parameter.desc, gradient.desc], scales=[1, -RATE])
        step.append(dnn.Primitive(update).bind(src_0=parameter, src_1=gradient, dst=parameter))

    losses = []
    for _ in range(STEPS):
        for call in step:
            call(stream)
        stream.wait()
        losses.append(-(scores.read() * targets).sum() / POINTS)
    print(f"The loss fell from {losses[0]:.3f} to {losses[-1]:.3f} in {STEPS} steps.")


if __name__ == "__main__":
    main(dnn.Engine())

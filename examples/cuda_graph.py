"""Many small steps as one CUDA graph, which the host launches at the cost of one. It runs on the CPU engine too."""

import numpy as np

import primdesc as dnn


def main(engine: dnn.Engine) -> None:
    """Let heat spread from a point over a torus: 10 launches of 20 steps."""
    stream = dnn.Stream(engine, own=True)  # the default stream cannot be captured
    heat = np.zeros((1, 1, 32, 32), np.float32)
    heat[0, 0, 16, 16] = 1000
    stencil = np.array([[[[0, 1, 0], [1, 4, 1], [0, 1, 0]]]], np.float32) / 8

    field, spare, weights = (dnn.reorder(array, "nchw", engine) for array in (heat, heat, stencil))
    desc = dnn.ConvolutionForwardDesc(engine, src=field.desc, weights=weights.desc, padding=1, padding_mode="circular")
    step = dnn.Primitive(desc)  # compile before the capture

    with stream.capture() as graph:  # records the work, and runs none of it
        for _ in range(10):
            step.execute(stream, src=field, weights=weights, dst=spare)
            step.execute(stream, src=spare, weights=weights, dst=field)
    for _ in range(10):
        graph.launch()

    result = field.read(stream)
    print(f"after 200 steps the total heat is {result.sum():.0f}, and the hottest point has {result.max():.2f}")


if __name__ == "__main__":
    main(dnn.Engine())

"""A filter bank over a volume in chunks, with Dask's `map_overlap` on a cluster of local processes."""

import functools
from typing import Any

import dask.array
import numpy as np
from dask.distributed import Client

import primdesc as dnn

FILTERS, RADIUS = 4, 2


def filtered(desc: dnn.PrimitiveDesc, bank: Any, chunk: Any) -> Any:
    """Runs on a worker, where the pickled descriptor has found its engine and has planned for that device."""
    desc = desc.replace(src=dnn.MemoryDesc(chunk.shape, "f32"))
    src, weights = dnn.reorder(chunk, desc.src_desc, desc.engine), dnn.reorder(bank, desc.weights_desc, desc.engine)
    dst = dnn.Memory(desc.dst_desc, desc.engine)
    dnn.Primitive(desc).execute(dnn.Stream(desc.engine), src=src, weights=weights, dst=dst)
    return dst.read()


def main(engine: dnn.Engine) -> None:
    """Filter in chunks and in one piece, and compare."""
    rng = np.random.default_rng(0)
    volume = rng.integers(256, size=(1, 1, 40, 36, 30)).astype(np.float32)
    bank = rng.integers(-4, 5, size=(FILTERS, 1, *[2 * RADIUS + 1] * 3)).astype(np.float32)
    src, weights = dnn.MemoryDesc(volume.shape, "f32"), dnn.MemoryDesc(bank.shape, "f32", "any")
    desc = dnn.ConvolutionForwardDesc(engine, src=src, weights=weights)

    chunks = dask.array.from_array(volume, chunks=(1, 1, 16, 20, 30))
    responses = chunks.map_overlap(
        functools.partial(filtered, desc, bank),
        depth=(0, 0, RADIUS, RADIUS, RADIUS),
        boundary="reflect",  # what NumPy and primdesc call symmetric
        trim=False,  # a convolution without padding uses the overlap up
        chunks=((1,), (FILTERS,), *chunks.chunks[2:]),
        meta=volume[:0],
    )
    with Client(n_workers=2, threads_per_worker=1, dashboard_address=None):
        in_chunks = responses.compute()

    whole = filtered(desc.replace(padding=RADIUS, padding_mode="symmetric"), bank, volume)
    print(f"{chunks.npartitions} chunks give {in_chunks.shape}, equal to one piece: {np.array_equal(in_chunks, whole)}")


if __name__ == "__main__":
    main(dnn.Engine())

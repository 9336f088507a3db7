"""What runs under the sanitizer: the picks in a file, or with `canary` a fault that the tool must report.

CuPy's pool would hide overruns and reads of unwritten memory. So each argument is an allocation of its own, which ends
at its last element, and only inputs are written to beforehand.
"""

import pickle
import sys
from pathlib import Path

import cupy
import numpy as np

import primdesc as dnn
from primdesc.verify.arena import ALIGNMENT, Arena
from primdesc.verify.survey import plans_tried
from tests.sanitize import allowances

CANARY = """
extern "C" __global__ void canary(int* data, int tool) {
  __shared__ volatile int shared[64];
  const int t = threadIdx.x;
  if (tool == 0) data[t + 1] = t;                       // memcheck: one past the end
  if (tool == 1) shared[t] = t, data[t] = shared[63 - t];  // racecheck: no barrier
  if (tool == 2) {                                      // synccheck: a lane that is not in the mask
    const unsigned mask = __ballot_sync(~0u, t % 32 < 16);
    if (t % 32 <= 16) shared[t] = t, __syncwarp(mask);
  }
  if (tool == 3) data[t] += 1;                          // initcheck: never written
}
"""
TOOLS = ("memcheck", "racecheck", "synccheck", "initcheck")


def launch(engine, pick):
    desc = pick.trial.desc(engine).replace(impl=pick.execution.variant)
    arena = Arena(pick.trial, desc)
    plan = plans_tried(desc, arena.slots)[-1]
    in_pieces, unseen = allowances.read_in_pieces(plan), allowances.written_unseen(plan)

    arguments = {}
    for first in {slot.first for slot in arena.slots.values()}:  # arguments in place have the same
        slots = {name: slot for name, slot in arena.slots.items() if slot.first == first}
        piece = allowances.PIECE_BYTES if in_pieces & slots.keys() else 1
        base = min(slot.start for slot in slots.values()) // ALIGNMENT * ALIGNMENT
        memory = cupy.empty(rounded_up(max(slot.end for slot in slots.values()), piece) - base, "uint8")
        for name, slot in slots.items():
            if name in arena.values or name in in_pieces | unseen:
                start, end = first // piece * piece, rounded_up(slot.end, piece)
                memory[start - base : end - base].set(arena.image[start:end])
            arguments[name] = dnn.Memory(slot.desc, engine, memory[slot.start - base :])

    if nbytes := desc.scratchpad_desc.nbytes:
        places = {name: (start, plan.temporaries[name]) for name, start in plan.temporary_offsets[0].items()}
        if pick.trial.primitive == "reorder":  # in place, it reads a copy of src from there
            places["src"] = 0, nbytes
        piece = allowances.PIECE_BYTES if in_pieces & places.keys() else 1
        arguments["scratchpad"] = scratchpad = cupy.empty(rounded_up(nbytes, piece), "uint8")
        for start, size in (places[name] for name in (in_pieces | unseen) & places.keys()):
            part = scratchpad[start : start + rounded_up(size, piece)]
            part.set(np.zeros(part.size, np.uint8))

    stream = dnn.Stream(engine)
    dnn.Primitive(desc).execute(stream, **(arguments | arena.numbers))
    stream.wait()


def rounded_up(nbytes, unit):
    return nbytes + -nbytes % unit


def main(what, tool):
    cupy.cuda.set_allocator(None)
    if what == "canary":
        cupy.RawKernel(CANARY, "canary")((1,), (64,), (cupy.empty(64, "int32"), cupy.int32(TOOLS.index(tool))))
        cupy.cuda.runtime.deviceSynchronize()
        return
    for pick in pickle.loads(Path(what).read_bytes()):
        print(pick.execution.variant, pick.trial.line, flush=True)  # a report follows the line of its launch
        launch(dnn.Engine("gpu"), pick)


if __name__ == "__main__":
    main(*sys.argv[1:])

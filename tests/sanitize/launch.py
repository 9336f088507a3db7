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
from primdesc.base.integers import round_up
from primdesc.verify.arena import ALIGNMENT, Arena
from primdesc.verify.series import case_of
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
    case = case_of(pick.recipe)
    desc = case.desc(engine, impl=pick.execution.variant)
    arena = Arena(case, desc)
    plan = plans_tried(desc, arena.slots)[-1]
    in_pieces, unseen = allowances.read_in_pieces(plan), allowances.written_unseen(plan)

    arguments = {}
    for first in {slot.first for slot in arena.slots.values()}:  # arguments in place have the same
        slots = {name: slot for name, slot in arena.slots.items() if slot.first == first}
        piece = allowances.PIECE_BYTES if in_pieces & slots.keys() else 1
        base = min(slot.start for slot in slots.values()) // ALIGNMENT * ALIGNMENT
        memory = cupy.empty(round_up(max(slot.end for slot in slots.values()), piece) - base, "uint8")
        for name, slot in slots.items():
            if name in arena.values or name in in_pieces | unseen:
                start, end = first // piece * piece, round_up(slot.end, piece)
                memory[start - base : end - base].set(arena.image[start:end])
            arguments[name] = dnn.Memory(slot.desc, engine, memory[slot.start - base :])

    if nbytes := desc.scratchpad_desc.nbytes:
        parts = {name: (start, plan.temporaries[name]) for name, start in plan.temporary_offsets[0].items()}
        if pick.recipe.primitive == "reorder":  # in place, it reads a copy of src from there
            parts["src"] = 0, nbytes
        piece = allowances.PIECE_BYTES if in_pieces & parts.keys() else 1
        arguments["scratchpad"] = scratchpad = cupy.empty(round_up(nbytes, piece), "uint8")
        for start, size in (parts[name] for name in (in_pieces | unseen) & parts.keys()):
            part = scratchpad[start : start + round_up(size, piece)]
            part.set(np.zeros(part.size, np.uint8))

    stream = dnn.Stream(engine)
    dnn.Primitive(desc).execute(stream, **(arguments | arena.numbers))
    stream.wait()


def main(what, tool):
    cupy.cuda.set_allocator(None)
    if what == "canary":
        cupy.RawKernel(CANARY, "canary")((1,), (64,), (cupy.empty(64, "int32"), cupy.int32(TOOLS.index(tool))))
        cupy.cuda.runtime.deviceSynchronize()
        return
    for pick in pickle.loads(Path(what).read_bytes()):
        print(pick.execution.variant, pick.recipe.line, flush=True)  # a report follows the line of its launch
        launch(dnn.Engine("gpu"), pick)


if __name__ == "__main__":
    main(*sys.argv[1:])

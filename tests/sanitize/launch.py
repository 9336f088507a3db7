"""What runs under the sanitizer: the picks in a file, or with `canary` a fault that the tool must report.

CuPy's pool would hide overruns and reads of unwritten memory. So each argument is an allocation of its own, which ends
at its last element, and only inputs are written to beforehand.
"""

import pickle
import sys
from pathlib import Path

import cupy

import primdesc as dnn
from primdesc.verify.arena import ALIGNMENT, Arena
from tests.sanitize.allowances import PIECE_BYTES, READ_WHOLE_PIECES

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
    arena, piece = Arena(pick.trial, desc), PIECE_BYTES if pick.files & READ_WHOLE_PIECES else 1
    arguments = {}
    for first in {slot.first for slot in arena.slots.values()}:  # arguments in place have the same
        slots = {name: slot for name, slot in arena.slots.items() if slot.first == first}
        read = [slot.end + -slot.end % piece for name, slot in slots.items() if name in arena.values]
        base = min(slot.start for slot in slots.values()) // ALIGNMENT * ALIGNMENT
        memory = cupy.empty(max(*read, *(slot.end for slot in slots.values()), base) - base, "uint8")
        if read:
            memory[first - first % piece - base : max(read) - base].set(arena.image[first - first % piece : max(read)])
        arguments |= {name: dnn.Memory(slot.desc, engine, memory[slot.start - base :]) for name, slot in slots.items()}
    if not desc.scratchpad_desc.is_zero:
        arguments["scratchpad"] = cupy.empty(desc.scratchpad_desc.nbytes, "uint8")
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
        print(pick.execution.variant, pick.trial.line, flush=True)  # a report follows the line of its launch
        launch(dnn.Engine("gpu"), pick)


if __name__ == "__main__":
    main(*sys.argv[1:])

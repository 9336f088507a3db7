// The threads of a block as coroutines. Each runs until it must wait for the others, so a missing barrier usually
// shows as a wrong result, and a barrier that cannot complete ends the launch with an error.
#pragma once

#include <stdlib.h>
#include <string.h>
#include <ucontext.h>

struct Dim { unsigned x; };
static thread_local Dim threadIdx, blockIdx, blockDim, gridDim;
alignas(1024) thread_local char memory[232448];

namespace shim {

constexpr unsigned stack_bytes = 128 * 1024;

inline void yield();

// Threads that have returned no longer count.
struct Barrier {
  unsigned members, arrived, generation;

  void wait() {
    const unsigned mine = generation;
    ++arrived, release_if_complete();
    while (generation == mine) yield();
  }
  void leave() { --members, release_if_complete(); }
  inline void release_if_complete();
};

struct Warp {
  Barrier barrier;
  const void* offered[32];
};

// Where a coroutine goes on. Only its start uses a ucontext, since each switch of those costs a system call.
using Place = void* [5];

[[noreturn, gnu::noinline]] static void go_to(Place place) { __builtin_longjmp(place, 1); }

struct Block {
  Barrier barrier;
  Warp warps[32];
  ucontext_t starts[1024];
  Place scheduler, threads[1024];
  bool started[1024], done[1024], progressed;
  void (*body)(const void*);
  const void* params;
};

static thread_local Block* block;

inline Warp& warp() { return block->warps[threadIdx.x / 32]; }
inline void yield() {
  if (!__builtin_setjmp(block->threads[threadIdx.x])) go_to(block->scheduler);
}

inline void Barrier::release_if_complete() {
  if (arrived == members) arrived = 0, ++generation, block->progressed = true;
}

// For instructions that a warp runs together: `use(of)` may read what each lane offers, as `of(lane)`.
template <typename T, typename Use> void with_all_lanes(const T& mine, Use use) {
  Warp& w = warp();
  w.offered[threadIdx.x % 32] = &mine;
  w.barrier.wait();
  use([&](int lane) -> const T& { return *static_cast<const T*>(w.offered[lane]); });
  w.barrier.wait();
}

static void run_thread() {
  block->body(block->params);
  block->done[threadIdx.x] = block->progressed = true;
  warp().barrier.leave(), block->barrier.leave();
  go_to(block->scheduler);
}

// Runs thread `t` until it waits or returns.
[[gnu::noinline]] static void resume(unsigned t) {
  threadIdx.x = t;
  if (__builtin_setjmp(block->scheduler)) return;
  if (block->started[t]) go_to(block->threads[t]);
  block->started[t] = true;
  setcontext(&block->starts[t]);
}

static bool run_block(char* stacks) {
  block->barrier = {blockDim.x};
  for (unsigned t = 0; t < blockDim.x; ++t) {
    if (t % 32 == 0) block->warps[t / 32].barrier = {blockDim.x - t < 32 ? blockDim.x - t : 32};
    ucontext_t& context = block->starts[t];
    if (blockIdx.x == 0) getcontext(&context);
    context.uc_stack.ss_sp = stacks + t * stack_bytes, context.uc_stack.ss_size = stack_bytes;
    context.uc_link = nullptr, block->started[t] = block->done[t] = false;
    makecontext(&context, run_thread, 0);
  }
  while (block->barrier.members) {
    block->progressed = false;
    for (unsigned t = 0; t < blockDim.x; ++t) {
      if (!block->done[t]) resume(t);
    }
    if (!block->progressed) return false;
  }
  return true;
}

// Returns 0, or 1 for a deadlock, or 2 if a block wrote past the shared memory that it asked for.
static int run_grid(void (*body)(const void*), const void* params, unsigned blocks, unsigned threads, unsigned shared) {
  block = static_cast<Block*>(malloc(sizeof(Block)));
  char* const stacks = static_cast<char*>(malloc(threads * stack_bytes));
  block->body = body, block->params = params, gridDim.x = blocks, blockDim.x = threads;
  memset(memory, 0xFF, sizeof(memory));
  int status = 0;
  for (blockIdx.x = 0; blockIdx.x < blocks && !status; ++blockIdx.x) {
    memset(memory, 0xFF, shared);  // NaN in every float type
    status = !run_block(stacks);
  }
  for (unsigned i = shared; i < sizeof(memory); ++i) status = memory[i] == char(0xFF) ? status : 2;
  free(stacks), free(block);
  return status;
}

}  // namespace shim

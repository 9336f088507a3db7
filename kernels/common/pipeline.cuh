// A ring of shared-memory stages between a producer that loads by TMA or cp.async and the warps that consume.
#pragma once

#include "ptx/barrier.cuh"

// The named barriers of a GEMM. Consumer warpgroup `i` uses each of these plus `i`.
namespace barrier_id {
constexpr int pingpong = 1;   // lets one of two warpgroups into its mainloop
constexpr int warpgroup = 3;  // joins the warps of one warpgroup
}  // namespace barrier_id

// With PRIMDESC_WATCHDOG set, as in the tests, a wait that never ends becomes an error instead of a hung GPU.
DEVICE void wait_for_phase(u32 barrier, u32 parity) {
  for (u32 tries = 0; !ptx::mbarrier_try_wait(barrier, parity); ++tries) {
    if (WATCHDOG && tries > 1u << 20) ptx::trap();
  }
}

// Each stage has a barrier `full`, which its bytes complete, and a barrier `empty`, which its consumers complete.
// Every thread keeps its own position in the ring.
template <int Stages> class Ring {
 public:
  static constexpr int barrier_bytes = 2 * 8 * Stages;

  DEVICE explicit Ring(u32 barriers) : barriers_(barriers) {}

  DEVICE void init(int consumer_warps, int copying_threads = 0) const {
    for (int stage = 0; stage < Stages; ++stage) {
      ptx::mbarrier_init(full(stage), 1 + copying_threads);
      ptx::mbarrier_init(empty(stage), consumer_warps);
    }
  }

  DEVICE u32 stage() const { return stage_; }
  DEVICE u32 full() const { return full(stage_); }

  DEVICE void advance() {
    if (++stage_ == Stages) {
      stage_ = 0;
      parity_ ^= 1;
    }
  }
  DEVICE void skip(u32 steps) {
    parity_ ^= (stage_ + steps) / Stages % 2;
    stage_ = (stage_ + steps) % Stages;
  }

  // Producer: waits, and then one lane announces the stage's `bytes` and starts loads that count on `full()`.
  DEVICE void wait_until_empty() const { wait_for_phase(empty(stage_), parity_ ^ 1); }
  DEVICE void expect(u32 bytes) const { ptx::mbarrier_arrive_expecting(full(stage_), bytes); }
  // Each of the copying threads, once it has started its copies to the stage.
  DEVICE void expect_copies() const { ptx::mbarrier_arrive_after_copies(full(stage_)); }

  // Consumer: every thread waits, and one lane of each warp releases.
  DEVICE void wait_until_full() const { wait_for_phase(full(stage_), parity_); }
  DEVICE void release_previous() const { ptx::mbarrier_arrive(empty(stage_ ? stage_ - 1 : Stages - 1)); }

 private:
  DEVICE u32 full(u32 stage) const { return barriers_ + 8 * stage; }
  DEVICE u32 empty(u32 stage) const { return barriers_ + 8 * (Stages + stage); }

  u32 barriers_;
  u32 stage_ = 0;
  u32 parity_ = 0;
};

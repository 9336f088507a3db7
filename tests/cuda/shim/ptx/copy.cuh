// Host versions of the copies to shared memory. The target holds NaN from a copy's start until the wait that covers it.
#pragma once

#include "ptx/shared.cuh"

namespace ptx {

struct CopyQueue {
  struct Copy { void* to; const void* from; int bytes, group; } copies[512];
  int first, end, group;
};

inline CopyQueue& copy_queue() {
  static thread_local CopyQueue* queues = static_cast<CopyQueue*>(calloc(1024, sizeof(CopyQueue)));
  return queues[threadIdx.x];
}

template <int Bytes> void copy_or_clear(void* to, const void* from, bool inside) {
  CopyQueue& queue = copy_queue();
  if (size_t(to) % Bytes || size_t(from) % Bytes || queue.end - queue.first == 512) __builtin_trap();
  memset(to, 0xFF, Bytes);
  queue.copies[queue.end++ % 512] = {to, inside ? from : nullptr, Bytes, queue.group};
}

template <int Bytes> void copy(void* to, const void* from) { copy_or_clear<Bytes>(to, from, true); }

template <int Bytes = 16> void copy_or_clear_if(bool wanted, void* to, const void* from, bool inside) {
  if (wanted) copy_or_clear<Bytes>(to, from, inside);
}

inline void end_copy_group() { ++copy_queue().group; }

template <int Pending> void await_copy_groups() {
  CopyQueue& queue = copy_queue();
  for (; queue.first < queue.end && queue.copies[queue.first % 512].group < queue.group - Pending; ++queue.first) {
    const CopyQueue::Copy& copy = queue.copies[queue.first % 512];
    copy.from ? memcpy(copy.to, copy.from, copy.bytes) : memset(copy.to, 0, copy.bytes);
  }
}

inline void await_copies() { end_copy_group(), await_copy_groups<0>(); }

}  // namespace ptx

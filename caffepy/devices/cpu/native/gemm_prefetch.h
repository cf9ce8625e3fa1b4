// Memory that a thread will need next. The tile kernel fetches one line of it with each step of its sum, so
// that packing and transforming find their data in the cache, and memory works while the multipliers do.
#pragma once

#include "gemm_array.h"

namespace products {

class Prefetcher {
 public:
  static constexpr int kSlots = 4;

  struct Lines {
    const char* first;
    i64 count;
  };

  // Asks for `rows` runs of `length` elements, in place of what is left in the slot. Lower slots are served first.
  void want(int slot, Array first, i64 length, i64 rows = 1, i64 stride = 0) {
    if (length == stride) length *= rows, rows = 1;
    const i64 row_bytes = length * first.element_bytes, step = stride * first.element_bytes;
    const i64 skew = reinterpret_cast<std::uintptr_t>(first.bytes) % kLineBytes;
    const i64 lines = ceil_div(row_bytes + (step % kLineBytes ? kLineBytes - 1 : skew), kLineBytes);
    regions_[slot] = {first.bytes, first && length > 0 ? rows : 0, step, lines, 0};
    current_ = std::min(current_, slot);
  }

  // Weights that come from far away and serve few rows need more than a line with each step.
  i64 lines_per_step = 1;

  // Up to `limit` consecutive lines; none when all is done.
  ALWAYS_INLINE Lines next(i64 limit) {
    for (; current_ < kSlots; ++current_) {
      Region& region = regions_[current_];
      if (region.rows <= 0) continue;
      const Lines lines{region.row + region.done * kLineBytes, std::min(limit, region.lines - region.done)};
      if ((region.done += lines.count) == region.lines) region.row += region.stride, --region.rows, region.done = 0;
      return lines;
    }
    return {nullptr, 0};
  }

 private:
  struct Region {
    const char* row;
    i64 rows, stride, lines, done;
  };

  Region regions_[kSlots] = {};
  int current_ = kSlots;
};

// Into the L2 cache. Any address will do: a prefetch cannot fault.
ALWAYS_INLINE void prefetch(const void* address) { __builtin_prefetch(address, 0, 2); }

}  // namespace products

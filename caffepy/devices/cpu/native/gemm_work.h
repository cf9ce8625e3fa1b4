// Dividing work, and the caller's workspace, among threads.
#pragma once

#include "gemm_simd.h"
#include "threads.h"

namespace products {

struct Range {
  i64 begin, end;
  i64 size() const { return end - begin; }
};

// Part `index` of `parts` nearly equal parts of [0, total), cut at multiples of `unit`.
inline Range share(i64 total, i64 parts, i64 index, i64 unit = 1) {
  const i64 units = ceil_div(total, unit);
  return {std::min(total, units * index / parts * unit), std::min(total, units * (index + 1) / parts * unit)};
}

// Block `index` of `all`. Past the end, its size is not positive.
inline Range block_of(Range all, i64 size, i64 index) {
  return {all.begin + index * size, std::min(all.end, all.begin + (index + 1) * size)};
}

// The size of equal blocks, a multiple of `unit` and about `limit` at most, that cover `total`.
inline i64 even_block(i64 total, i64 limit, i64 unit = 1) {
  total = std::max<i64>(total, 1);
  return round_up(ceil_div(total, ceil_div(total, std::max(limit, unit))), unit);
}

// Equal arrays in the workspace, one for each thread or each part of a sum.
template <class T>
struct Copies {
  T* first;
  i64 stride;
  T* operator[](i64 index) const { return first + index * stride; }
  T* mine() const { return (*this)[cp_thread_index()]; }
};

// Hands out aligned pieces of the workspace. Sizing a workspace is laying it out and reading `bytes`.
class Workspace {
 public:
  explicit Workspace(void* base) : base_(reinterpret_cast<std::uintptr_t>(base)) {}

  template <class T = real>
  Copies<T> take(i64 count, i64 copies) {
    const i64 each = round_up(count * sizeof(T), 64);
    T* first = reinterpret_cast<T*>(base_ + bytes_);
    bytes_ += each * copies;
    return {first, each / i64(sizeof(T))};
  }

  template <class T = real>
  T* take(i64 count) {
    return take<T>(count, 1).first;
  }

  i64 bytes() const { return bytes_; }

 private:
  std::uintptr_t base_;
  i64 bytes_ = 0;
};

}  // namespace products

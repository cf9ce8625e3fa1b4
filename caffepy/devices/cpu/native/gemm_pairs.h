// AVX-512's bfloat16 dot product, which takes two steps of a sum at once and adds them in float32.
//
// A pair of bfloat16 that are neighbours along the depth fills one `real`. Factors packed as such pairs have half the
// depth, and are moved, transposed and broadcast like any others; only the multiply-add differs.
#pragma once

#include "gemm_array.h"

namespace products {

#ifdef __AVX512F__
constexpr bool kHasPairs = true;

// The instruction is spelled out, since the rest of the library must run on processors that lack it.
ALWAYS_INLINE Vector add_pair_products(Vector sums, real left, Vector right) {
  asm("vdpbf16ps %2, %1, %0" : "+v"(sums) : "v"(_mm512_set1_ps(left)), "v"(right));
  return sums;
}

// Like `pack`, but rows 2r and 2r + 1 are paired in row r. An odd last row is paired with zeros.
inline void pack_pairs(Array source, i64 from_stride, i64 rows, i64 columns, real* to, i64 to_stride) {
  using Words = bfloat16::Words<kLanes>;
  const Bfloat16* from = source.as<Bfloat16>();
  for (i64 r = 0; r < rows; r += 2, from += 2 * from_stride, to += to_stride)
    for (i64 c = 0; c < columns; c += kLanes) {
      const Vector first = load(from + c, columns - c);
      const Vector second = r + 1 < rows ? load(from + from_stride + c, columns - c) : Vector{};
      store(to + c, (Vector)((Words)first >> 16 | (Words)second));
    }
}
#else
constexpr bool kHasPairs = false;

// Named only in code that kHasPairs rules out.
Vector add_pair_products(Vector sums, real left, Vector right);
void pack_pairs(Array source, i64 from_stride, i64 rows, i64 columns, real* to, i64 to_stride);
#endif

}  // namespace products

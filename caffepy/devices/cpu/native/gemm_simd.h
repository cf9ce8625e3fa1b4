// The widest vector of the instruction set being compiled for, and the few things done with it.
#pragma once

#include <algorithm>
#include <cstdint>
#include <cstring>
#include <type_traits>
#include <utility>

#ifdef __AVX512F__
#include <immintrin.h>
#endif

#define ALWAYS_INLINE inline __attribute__((always_inline))
#define UNROLL _Pragma("GCC unroll 16")

namespace products {

using real = CP_REAL;
using i64 = std::int64_t;

#if defined(__AVX512F__)
constexpr int kVectorBytes = 64, kRegisters = 32;
#elif defined(__AVX__)
constexpr int kVectorBytes = 32, kRegisters = 16;
#elif defined(__aarch64__)
constexpr int kVectorBytes = 16, kRegisters = 32;
#else
constexpr int kVectorBytes = 16, kRegisters = 16;
#endif

constexpr i64 kLanes = kVectorBytes / sizeof(real);
constexpr i64 kLineBytes = 64, kLine = kLineBytes / sizeof(real);  // of a cache line

typedef real Vector __attribute__((vector_size(kVectorBytes)));
typedef real UnalignedVector __attribute__((vector_size(kVectorBytes), aligned(sizeof(real))));

constexpr i64 ceil_div(i64 a, i64 b) { return (a + b - 1) / b; }
constexpr i64 round_up(i64 a, i64 b) { return ceil_div(a, b) * b; }

ALWAYS_INLINE Vector load(const real* from) { return *reinterpret_cast<const UnalignedVector*>(from); }
ALWAYS_INLINE void store(real* to, Vector value) { *reinterpret_cast<UnalignedVector*>(to) = value; }

// The first `count` lanes, or all if there are fewer. Memory past them is not touched.
ALWAYS_INLINE Vector load(const real* from, i64 count) {
  if (__builtin_expect(count >= kLanes, 1)) return load(from);
#ifdef __AVX512F__
  if constexpr (sizeof(real) == 4) return (Vector)_mm512_maskz_loadu_ps((1u << count) - 1, from);
#endif
  Vector value = {};
  std::memcpy(&value, from, count * sizeof(real));
  return value;
}

ALWAYS_INLINE void store(real* to, Vector value, i64 count) {
  if (__builtin_expect(count >= kLanes, 1)) return store(to, value);
#ifdef __AVX512F__
  if constexpr (sizeof(real) == 4) return _mm512_mask_storeu_ps(to, (1u << count) - 1, (__m512)value);
#endif
  std::memcpy(to, &value, count * sizeof(real));
}

// Interleaves the low (kHalf = 0) or high (1) halves of two vectors.
template <int kHalf, std::size_t... kLane>
ALWAYS_INLINE Vector interleave(Vector a, Vector b, std::index_sequence<kLane...>) {
#ifdef __clang__
  return __builtin_shufflevector(a, b, (kHalf * kLanes / 2 + kLane / 2 + kLane % 2 * kLanes)...);
#else
  return __builtin_shuffle(a, b, decltype(a < b){(kHalf * kLanes / 2 + kLane / 2 + kLane % 2 * kLanes)...});
#endif
}

ALWAYS_INLINE void transpose(Vector (&rows)[kLanes]) {
  constexpr auto lanes = std::make_index_sequence<kLanes>();
  UNROLL for (int round = 0; round < __builtin_ctz(kLanes); ++round) {
    Vector next[kLanes];
    UNROLL for (int i = 0; i < kLanes / 2; ++i) {
      next[2 * i] = interleave<0>(rows[i], rows[i + kLanes / 2], lanes);
      next[2 * i + 1] = interleave<1>(rows[i], rows[i + kLanes / 2], lanes);
    }
    UNROLL for (int i = 0; i < kLanes; ++i) rows[i] = next[i];
  }
}

}  // namespace products

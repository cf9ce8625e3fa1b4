// SIMD values for the CPU, over the compiler's vector extensions. See kernels/core/kernel.h.
#pragma once
#define _GLIBCXX_BITS_SPECFUN_H  // leaves out <cmath>'s Bessel functions and the like, most of its time to compile
#include <cmath>
#include <cstring>
#include <initializer_list>

#define FN inline __attribute__((always_inline))
#include "bfloat16.h"
#include "core/types.h"

namespace cp {

#if defined(__AVX512F__)
constexpr int kLanes = 64 / sizeof(real);
#elif defined(__AVX2__)
constexpr int kLanes = 32 / sizeof(real);
#else
constexpr int kLanes = 16 / sizeof(real);
#endif

using std::abs, std::exp, std::log, std::pow, std::sqrt, std::tanh;
FN real max(real a, real b) { return a > b ? a : b; }
FN real min(real a, real b) { return a < b ? a : b; }
FN real select(bool first, real a, real b) { return first ? a : b; }
FN bool any(bool flag) { return flag; }

template <class E, int W> struct Simd {
  typedef E type __attribute__((vector_size(W * sizeof(E))));
};
template <class E, int W> using simd = typename Simd<E, W>::type;

template <int W> struct Mask {
  decltype(simd<real, W>{} < simd<real, W>{}) bits;
  friend FN Mask operator&(Mask a, Mask b) { return {a.bits & b.bits}; }
  friend FN Mask operator|(Mask a, Mask b) { return {a.bits | b.bits}; }
  friend FN Mask operator!(Mask a) { return {~a.bits}; }
  friend FN bool any(Mask a) {
    u64 words[sizeof bits / 8], all = 0;
    memcpy(words, &a.bits, sizeof words);
    for (u64 word : words) all |= word;
    return all;
  }
};

template <int W> struct Vec {
  using Native = simd<real, W>;
  Native v;
  Vec() = default;
  FN Vec(real value) : v(value - Native{}) {}
  static FN Vec of(Native native) {
    Vec vec;
    vec.v = native;
    return vec;
  }
  FN real operator[](i64 lane) const { return v[lane]; }
#define CP_ARITHMETIC(op)                                            \
  friend FN Vec operator op(Vec a, Vec b) { return of(a.v op b.v); } \
  FN Vec& operator op##=(Vec b) { return *this = *this op b; }
  CP_ARITHMETIC(+) CP_ARITHMETIC(-) CP_ARITHMETIC(*) CP_ARITHMETIC(/)
#define CP_COMPARISON(op) \
  friend FN Mask<W> operator op(Vec a, Vec b) { return {a.v op b.v}; }
  CP_COMPARISON(<) CP_COMPARISON(<=) CP_COMPARISON(>) CP_COMPARISON(>=) CP_COMPARISON(==) CP_COMPARISON(!=)
  friend FN Vec operator-(Vec a) { return of(-a.v); }
  friend FN Vec max(Vec a, Vec b) { return of(a.v > b.v ? a.v : b.v); }
  friend FN Vec min(Vec a, Vec b) { return of(a.v < b.v ? a.v : b.v); }
  friend FN Vec abs(Vec a) { return max(a, -a); }

  template <class F> FN Vec map(F f) const {
    Vec result;
#pragma omp simd
    for (int lane = 0; lane < W; ++lane) result.v[lane] = f(v[lane]);
    return result;
  }
};

template <int W, class A, class B> FN Vec<W> select(Mask<W> first, A a, B b) {
  return Vec<W>::of(first.bits ? Vec<W>(a).v : Vec<W>(b).v);
}

template <int W> FN Vec<W> sqrt(Vec<W> x) { return x.map([](real value) { return std::sqrt(value); }); }

template <int W> FN Vec<W> exp(Vec<W> x) {
  if constexpr (sizeof(real) == 8) {
    return x.map([](real value) { return std::exp(value); });
  } else {
    // e^x = 2^n e^r with |r| <= ln(2) / 2. Adding 1.5 * 2^23 rounds n into the low bits.
    Vec<W> shifted = x * 1.44269504f + 12582912.f, n = shifted - 12582912.f;
    Vec<W> r = x - n * 0.693359375f + n * 2.12194440e-4f, series = 1.f / 5040;
    for (float term : {1.f / 720, 1.f / 120, 1.f / 24, 1.f / 6, 0.5f, 1.f, 1.f}) series = series * r + term;
    auto power = Vec<W>::of((simd<real, W>)(((simd<u32, W>)shifted.v + 127) << 23));
    return select(x < -87.3f, 0.f, select(x > 88.37f, INFINITY, series * power));
  }
}

template <int W> FN Vec<W> log(Vec<W> x) {
  if constexpr (sizeof(real) == 8) {
    return x.map([](real value) { return std::log(value); });
  } else {
    // x = 2^n m with m within a factor of sqrt(2) of 1, and ln(m) = 2 atanh((m - 1) / (m + 1)).
    auto bits = (simd<i32, W>)x.v;
    auto n = (bits - 0x3f3504f3) >> 23;
    auto m = Vec<W>::of((simd<real, W>)(bits - (n << 23)));
    Vec<W> s = (m - 1.f) / (m + 1.f), series = 2.f / 9;
    for (float term : {2.f / 7, 2.f / 5, 2.f / 3, 2.f}) series = series * (s * s) + term;
    Vec<W> result = Vec<W>::of(__builtin_convertvector(n, simd<real, W>)) * 0.693147181f + series * s;
    return select(x > 0.f, select(x < INFINITY, result, x), select(x == 0.f, -INFINITY, NAN));
  }
}

template <int W, class E> FN Vec<W> load(const E* from) {
  simd<E, W> raw;
  memcpy(&raw, from, sizeof raw);
  return Vec<W>::of(__builtin_convertvector(raw, simd<real, W>));
}

template <int W, class E> FN void store(E* to, Vec<W> value) {
  // A typed store, unlike memcpy, cannot alias a kernel's pointers and sizes.
  typedef E Unaligned __attribute__((vector_size(W * sizeof(E)), aligned(sizeof(E))));
  *(Unaligned*)to = __builtin_convertvector(value.v, simd<E, W>);
}

// Compilers convert between bytes and floats a lane at a time, but do well one doubling of the width at a time.
template <int W> FN Vec<W> load(const u8* from) {
  simd<u8, W> bytes;
  memcpy(&bytes, from, sizeof bytes);
  auto words = __builtin_convertvector(__builtin_convertvector(bytes, simd<unsigned short, W>), simd<i32, W>);
  return Vec<W>::of(__builtin_convertvector(words, simd<real, W>));
}

template <int W> FN void store(u8* to, Vec<W> value) {
  auto halves = __builtin_convertvector(__builtin_convertvector(value.v, simd<i32, W>), simd<unsigned short, W>);
  auto bytes = __builtin_convertvector(halves, simd<u8, W>);
  memcpy(to, &bytes, sizeof bytes);
}

#ifdef CP_BF16
template <int W> FN Vec<W> load(const bf16* from) { return Vec<W>::of(bfloat16::load<W>(from)); }
template <int W> FN void store(bf16* to, Vec<W> value) { bfloat16::store<W>(to, value.v); }
// Preferred to the one in kernel.h, which goes through memory.
FN Vec<kLanes> as_stored(Vec<kLanes> value) { return Vec<kLanes>::of(bfloat16::rounded<kLanes>(value.v)); }
#endif

FN bool claim(i64* word, i64 value) { return __sync_bool_compare_and_swap(word, 0, value); }

}  // namespace cp

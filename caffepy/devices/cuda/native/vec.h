// A thread's 16 bytes of values. See kernels/core/kernel.h.
#pragma once

#define FN __device__ __forceinline__
#ifndef INFINITY  // NVRTC has no math.h
#define INFINITY __int_as_float(0x7f800000)
#define NAN __int_as_float(0x7fffffff)
#endif
#include "core/types.h"

#define CP_EACH_LANE _Pragma("unroll") for (int lane = 0; lane < W; ++lane)

namespace cp {

constexpr int kLanes = 16 / sizeof(T);

using ::abs;
using ::exp;
using ::log;
using ::pow;
using ::sqrt;
using ::tanh;
FN real max(real a, real b) { return a > b ? a : b; }
FN real min(real a, real b) { return a < b ? a : b; }
FN real select(bool first, real a, real b) { return first ? a : b; }
FN bool any(bool flag) { return flag; }

template <int W> struct Mask {
  bool v[W];
  template <class F> static FN Mask of(F f) {
    Mask mask;
    CP_EACH_LANE mask.v[lane] = f(lane);
    return mask;
  }
  friend FN Mask operator&(Mask a, Mask b) { return of([&](int i) { return a.v[i] && b.v[i]; }); }
  friend FN Mask operator|(Mask a, Mask b) { return of([&](int i) { return a.v[i] || b.v[i]; }); }
  friend FN Mask operator!(Mask a) { return of([&](int i) { return !a.v[i]; }); }
  friend FN bool any(Mask a) {
    bool found = false;
    CP_EACH_LANE found |= a.v[lane];
    return found;
  }
};

template <int W> struct Vec {
  real v[W];
  Vec() = default;
  FN Vec(real value) { CP_EACH_LANE v[lane] = value; }
  template <class F> static FN Vec of(F f) {
    Vec vec;
    CP_EACH_LANE vec.v[lane] = f(lane);
    return vec;
  }
  FN real operator[](i64 lane) const { return v[lane]; }
#define CP_ARITHMETIC(op)                                                                      \
  friend FN Vec operator op(Vec a, Vec b) { return of([&](int i) { return a.v[i] op b.v[i]; }); } \
  FN Vec& operator op##=(Vec b) { return *this = *this op b; }
  CP_ARITHMETIC(+) CP_ARITHMETIC(-) CP_ARITHMETIC(*) CP_ARITHMETIC(/)
#define CP_COMPARISON(op) \
  friend FN Mask<W> operator op(Vec a, Vec b) { return Mask<W>::of([&](int i) { return a.v[i] op b.v[i]; }); }
  CP_COMPARISON(<) CP_COMPARISON(<=) CP_COMPARISON(>) CP_COMPARISON(>=) CP_COMPARISON(==) CP_COMPARISON(!=)
  friend FN Vec operator-(Vec a) { return of([&](int i) { return -a.v[i]; }); }
  friend FN Vec max(Vec a, Vec b) { return of([&](int i) { return a.v[i] > b.v[i] ? a.v[i] : b.v[i]; }); }
  friend FN Vec min(Vec a, Vec b) { return of([&](int i) { return a.v[i] < b.v[i] ? a.v[i] : b.v[i]; }); }
};

template <int W, class A, class B> FN Vec<W> select(Mask<W> first, A a, B b) {
  Vec<W> yes(a), no(b);
  return Vec<W>::of([&](int i) { return first.v[i] ? yes.v[i] : no.v[i]; });
}

#define CP_BY_LANE(name) \
  template <int W> FN Vec<W> name(Vec<W> x) { return Vec<W>::of([&](int i) { return ::name(x.v[i]); }); }
CP_BY_LANE(abs) CP_BY_LANE(sqrt) CP_BY_LANE(exp) CP_BY_LANE(log)

// The widest access that `Bytes` bytes divide into.
template <int Bytes> struct Access { using type = uint4; };
template <> struct Access<8> { using type = uint2; };
template <> struct Access<4> { using type = u32; };
template <> struct Access<2> { using type = unsigned short; };

// W elements as the words that move them. Kernels promise no alignment, so each access checks its own.
template <class E, int W> struct Packet {
  using Word = typename Access<W * sizeof(E)>::type;
  static constexpr int kWords = W * sizeof(E) / sizeof(Word);
  struct Words { Word v[kWords]; };
  struct Elements { E v[W]; };

  static FN bool aligned(const E* address) { return u64(address) % sizeof(Word) == 0; }

  static FN Elements read(const E* from) {
    Words words;
    if (__builtin_expect(aligned(from), 1)) {
      _Pragma("unroll") for (int i = 0; i < kWords; ++i) words.v[i] = ((const Word*)from)[i];
    } else {
      Elements elements;
      CP_EACH_LANE elements.v[lane] = from[lane];
      words = bit_cast<Words>(elements);
    }
    return bit_cast<Elements>(words);
  }

  static FN void write(E* to, Elements elements) {
    if (__builtin_expect(aligned(to), 1)) {
      Words words = bit_cast<Words>(elements);
      // The compiler sometimes splits a plain assignment into four.
      _Pragma("unroll") for (int i = 0; i < kWords; ++i) __stwb((Word*)to + i, words.v[i]);
    } else {
      CP_EACH_LANE to[lane] = elements.v[lane];
    }
  }
};

template <class E, int W> FN void round_to(E (&to)[W], Vec<W> value) { CP_EACH_LANE to[lane] = E(value.v[lane]); }

#if __CUDA_ARCH__ >= 800
template <int W> FN void round_to(bf16 (&to)[W], Vec<W> value) {
  _Pragma("unroll") for (int lane = 0; lane < W; lane += 2) {
    u32 pair;  // the instruction's first source goes to the upper half
    asm("cvt.rn.bf16x2.f32 %0, %2, %1;" : "=r"(pair) : "f"(float(value.v[lane])), "f"(float(value.v[lane + 1])));
    memcpy(to + lane, &pair, sizeof pair);
  }
}
#endif

template <int W, class E> FN Vec<W> load(const E* const& from) {
  auto elements = Packet<E, W>::read(from);
  return Vec<W>::of([&](int i) { return real(elements.v[i]); });
}

template <int W, class E> FN void store(E* const& to, Vec<W> value) {
  typename Packet<E, W>::Elements elements;
  round_to(elements.v, value);
  Packet<E, W>::write(to, elements);
}

// A local array stays in registers only while nothing looks at its address.
template <int W, class E> FN Vec<W> load(E (&from)[W]) {
  return Vec<W>::of([&](int i) { return real(from[i]); });
}
template <int W, class E> FN void store(E (&to)[W], Vec<W> value) { round_to(to, value); }

FN bool claim(i64* word, i64 value) { return atomicCAS((u64*)word, 0ull, u64(value)) == 0; }

}  // namespace cp

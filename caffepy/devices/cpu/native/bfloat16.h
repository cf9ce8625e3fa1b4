// Vectors of W floats to and from bfloat16, which is the upper half of a float. Kernels and products share these.
//
// Some instructions are spelled out: GCC converts a vector half by half, and <immintrin.h> is slow to compile.
#pragma once
#include <cstdint>
#include <cstring>

#ifdef __AVX512F__
#include <cpuid.h>
#endif

namespace bfloat16 {

template <int W> struct Vectors {
  typedef float Floats __attribute__((vector_size(4 * W)));
  typedef std::uint32_t Words __attribute__((vector_size(4 * W)));
  typedef std::uint16_t Halves __attribute__((vector_size(2 * W), aligned(2)));
};
template <int W> using Floats = typename Vectors<W>::Floats;
template <int W> using Words = typename Vectors<W>::Words;

#ifdef __AVX512F__
// Asked at run time, so that one library serves processors with and without AVX512_BF16. Both round alike.
static const bool kRoundsByInstruction = [] {
  unsigned features = 0, others;
  __get_cpuid_count(7, 1, &features, &others, &others, &others);
  return features >> 5 & 1;
}();
#endif

template <int W> inline __attribute__((always_inline)) Floats<W> load(const void* from) {
  typedef typename Vectors<W>::Halves Halves;
  const Halves& halves = *static_cast<const Halves*>(from);
  Words<W> words;
#if defined(__AVX2__) && !defined(__clang__)
#ifndef __AVX512F__
  if constexpr (W == 8) {  // the load does the first step, and leaves the vector units one
    const Words<8> spread{0x0100ffff, 0x0302ffff, 0x0504ffff, 0x0706ffff, 0x0908ffff, 0x0b0affff, 0x0d0cffff, 0x0f0effff};
    asm("vbroadcasti128 %1, %0" : "=x"(words) : "m"(halves));
    asm("vpshufb %2, %1, %0" : "=x"(words) : "x"(words), "xm"(spread));
    return (Floats<W>)words;
  }
#endif
  asm("vpmovzxwd %1, %0" : "=v"(words) : "vm"(halves));
#else
  words = __builtin_convertvector(halves, Words<W>);
#endif
  return (Floats<W>)(words << 16);
}

// The upper half of each word is the nearest bfloat16, with ties to even. The lower half means nothing.
template <int W> inline __attribute__((always_inline)) Words<W> nearest(Floats<W> values) {
  const Words<W> bits = (Words<W>)values, is_nan = (Words<W>)(values != values);
  return (bits + 0x7fff + (bits >> 16 & 1)) | is_nan;  // all ones is a NaN too
}

// The values as they would come back from memory.
template <int W> inline __attribute__((always_inline)) Floats<W> rounded(Floats<W> values) {
  return (Floats<W>)(nearest<W>(values) & 0xffff0000);
}

template <int W> inline __attribute__((always_inline)) void store(void* to, Floats<W> values) {
  typedef typename Vectors<W>::Halves Halves;
  Halves halves;
#if defined(__AVX512F__)
  if constexpr (W == 16)
    if (__builtin_expect(kRoundsByInstruction, 1)) {
      asm("vcvtneps2bf16 %1, %0" : "=v"(halves) : "v"(values));
      *static_cast<Halves*>(to) = halves;
      return;
    }
  halves = __builtin_convertvector(nearest<W>(values) >> 16, Halves);
#elif defined(__AVX2__)
  Words<W> words = nearest<W>(values) >> 16;
  asm("vpackusdw %1, %1, %0" : "=x"(words) : "x"(words));
  if constexpr (W == 8) asm("vpermq $8, %1, %0" : "=x"(words) : "x"(words));
  std::memcpy(&halves, &words, sizeof halves);
#else
  halves = __builtin_convertvector(nearest<W>(values) >> 16, Halves);
#endif
  *static_cast<Halves*>(to) = halves;
}

}  // namespace bfloat16

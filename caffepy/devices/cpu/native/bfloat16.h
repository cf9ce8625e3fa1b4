// Vectors of W floats to and from bfloat16, which is the upper half of a float. Kernels and products share these.
#pragma once
#include <cstdint>
#include <cstring>

namespace bfloat16 {

template <int W> struct Vectors {
  typedef float Floats __attribute__((vector_size(4 * W)));
  typedef std::uint32_t Words __attribute__((vector_size(4 * W)));
  typedef std::uint16_t Halves __attribute__((vector_size(2 * W), aligned(2)));
};
template <int W> using Floats = typename Vectors<W>::Floats;
template <int W> using Words = typename Vectors<W>::Words;

// The instructions are spelled out because GCC converts a vector half by half, and <immintrin.h> is slow to compile.
template <int W> inline __attribute__((always_inline)) Floats<W> load(const void* from) {
  typedef typename Vectors<W>::Halves Halves;
  Words<W> words;
#ifdef __AVX2__
  asm("vpmovzxwd %1, %0" : "=v"(words) : "m"(*static_cast<const Halves*>(from)));
#else
  words = __builtin_convertvector(*static_cast<const Halves*>(from), Words<W>);
#endif
  return (Floats<W>)(words << 16);
}

// The upper half of each word is the nearest bfloat16, with ties to even. The lower half means nothing.
template <int W> inline __attribute__((always_inline)) Words<W> nearest(Floats<W> values) {
  const Words<W> bits = (Words<W>)values, not_a_number = Words<W>{} + 0x7fc00000;
  return values == values ? bits + 0x7fff + (bits >> 16 & 1) : not_a_number;
}

// The values as they would come back from memory.
template <int W> inline __attribute__((always_inline)) Floats<W> rounded(Floats<W> values) {
  return (Floats<W>)(nearest<W>(values) & 0xffff0000);
}

template <int W> inline __attribute__((always_inline)) void store(void* to, Floats<W> values) {
  typedef typename Vectors<W>::Halves Halves;
  Words<W> words = nearest<W>(values) >> 16;
#if defined(__AVX2__) && !defined(__AVX512F__)
  asm("vpackusdw %1, %1, %0" : "=x"(words) : "x"(words));
  if constexpr (W == 8) asm("vpermq $8, %1, %0" : "=x"(words) : "x"(words));
  Halves halves;
  std::memcpy(&halves, &words, sizeof halves);
  *static_cast<Halves*>(to) = halves;
#else
  *static_cast<Halves*>(to) = __builtin_convertvector(words, Halves);
#endif
}

}  // namespace bfloat16

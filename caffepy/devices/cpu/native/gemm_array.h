// The caller's arrays, which hold `real` or bfloat16. Which one is known only at run time, so that one copy of each
// method serves both. Values are widened as they are loaded and rounded as they are stored; all sums are `real`.
#pragma once

#include "bfloat16.h"
#include "gemm_simd.h"

namespace products {

using Bfloat16 = std::uint16_t;
constexpr bool kHasBfloat16 = sizeof(real) == sizeof(float);

template <class Element>
using IfBfloat16 = std::enable_if_t<std::is_same_v<Element, Bfloat16>, bool>;

// Like their namesakes for `real`. They are templates so that the float64 library never compiles them.
template <class Element, IfBfloat16<Element> = true, int kWidth = kLanes>
ALWAYS_INLINE Vector load(const Element* from, i64 count = kLanes) {
  if (__builtin_expect(count >= kLanes, 1)) return bfloat16::load<kWidth>(from);
#ifdef __AVX512F__
  return (Vector)_mm512_slli_epi32(_mm512_cvtepu16_epi32(_mm256_maskz_loadu_epi16((1u << count) - 1, from)), 16);
#else
  Element whole[kLanes] = {};
  std::memcpy(whole, from, count * sizeof(Element));
  return bfloat16::load<kWidth>(whole);
#endif
}

template <class Element, IfBfloat16<Element> = true, int kWidth = kLanes>
ALWAYS_INLINE void store(Element* to, Vector value, i64 count = kLanes) {
  if (__builtin_expect(count >= kLanes, 1)) return bfloat16::store<kWidth>(to, value);
#ifdef __AVX512F__
  _mm512_mask_cvtepi32_storeu_epi16(to, (1u << count) - 1, (__m512i)(bfloat16::nearest<kWidth>(value) >> 16));
#else
  Element whole[kLanes];
  bfloat16::store<kWidth>(whole, value);
  std::memcpy(to, whole, count * sizeof(Element));
#endif
}

// Used like a pointer, and may be null. Mirrored in products.py.
struct Array {
  char* bytes;
  i64 element_bytes;

  Array(const real* values = nullptr) : bytes((char*)values), element_bytes(sizeof(real)) {}

  bool is_bfloat16() const { return kHasBfloat16 && element_bytes == sizeof(Bfloat16); }

  // For a caller that knows the type.
  template <class Element>
  Element* as() const {
    return reinterpret_cast<Element*>(bytes);
  }
  real* reals() const { return as<real>(); }

  // body(a plain pointer to the elements), which takes the choice of type out of the body's loops.
  template <class Body>
  ALWAYS_INLINE auto typed(const Body& body) const {
    if constexpr (kHasBfloat16)
      if (is_bfloat16()) return body(as<Bfloat16>());
    return body(reals());
  }

  explicit operator bool() const { return bytes; }
  Array& operator+=(i64 offset) { return bytes += offset * element_bytes, *this; }
  friend Array operator+(Array array, i64 offset) { return array += offset; }
  friend bool operator==(Array a, Array b) { return a.bytes == b.bytes; }
  friend bool operator!=(Array a, Array b) { return a.bytes != b.bytes; }
};

#define INLINED __attribute__((always_inline))

ALWAYS_INLINE Vector load(Array from, i64 count = kLanes) {
  return from.typed([&](auto* elements) INLINED { return load(elements, count); });
}

ALWAYS_INLINE void store(Array to, Vector value, i64 count = kLanes) {
  to.typed([&](auto* elements) INLINED { store(elements, value, count); });
}

// Offsets a pointer that may be null.
inline const real* advance(const real* pointer, i64 offset) { return pointer ? pointer + offset : nullptr; }
inline Array advance(Array array, i64 offset) { return array ? array + offset : array; }

}  // namespace products

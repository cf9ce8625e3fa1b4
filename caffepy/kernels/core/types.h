// Element types. A build defines CP_REAL (float or double) and, for bfloat16 storage, CP_BF16.
#pragma once

namespace cp {

using i64 = long long;
using u64 = unsigned long long;
using i32 = int;
using u32 = unsigned;
using u8 = unsigned char;

template <class To, class From> FN To bit_cast(From from) {
  To to;
  memcpy(&to, &from, sizeof to);
  return to;
}

struct bf16 {
  unsigned short bits;
  bf16() = default;
  FN explicit bf16(float value) {
    u32 wide = bit_cast<u32>(value);
    bits = value != value ? 0x7fc0 : (wide + 0x7fff + (wide >> 16 & 1)) >> 16;  // ties to even
  }
  FN operator float() const { return bit_cast<float>(u32(bits) << 16); }
};

using real = CP_REAL;  // arithmetic, parameters, statistics and losses
#ifdef CP_BF16
using T = bf16;  // activations and their gradients
#else
using T = real;
#endif

// W neighbouring indices. Subscripting an array with them gives a Vec<W>.
template <int W> struct Lanes {
  i64 first;
  friend FN Lanes operator+(Lanes lanes, i64 shift) { return {lanes.first + shift}; }
  friend FN Lanes operator+(i64 shift, Lanes lanes) { return {lanes.first + shift}; }
  friend FN Lanes operator-(Lanes lanes, i64 shift) { return {lanes.first - shift}; }
};

}  // namespace cp
